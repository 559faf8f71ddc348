from .backend import EzpcBackend as EzpcBackend
from .codec import Codec as Codec
from .running.interpret import Overflow as Overflow
from .running.interpret import RunError as RunError
from .seedot import read_ast as read_ast
