"""Compiles ONNX to EzPC, in fixed point, for inference among parties who keep their data secret.

The stages, in order: `frontend` builds the `seedot` AST, `passes` rewrites it, `infer` types it, `lower`
turns it into the `ir`, and `emit` prints that. `interpret` and `mpc` run the same IR.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
