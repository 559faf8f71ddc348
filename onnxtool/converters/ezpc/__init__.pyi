from .backend import EzpcBackend as EzpcBackend
from .codec import Codec as Codec
from .interpret import Overflow as Overflow
from .interpret import RunError as RunError
from .seedot import read_ast as read_ast
