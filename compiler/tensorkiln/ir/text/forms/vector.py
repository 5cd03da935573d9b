"""The syntax of `vector`."""

from tensorkiln.ir.attributes import OpaqueAttribute
from tensorkiln.ir.dialects.vector import kind_name, shuffled_type
from tensorkiln.ir.text.forms.elementwise import CAST, FLAGS, TERNARY
from tensorkiln.ir.text.forms.memref import ACCESS
from tensorkiln.ir.text.grammar import form
from tensorkiln.ir.text.grammar.directives import INTEGERS, Spelling
from tensorkiln.ir.types import INDEX, VectorType

_KIND = Spelling(
    lambda parser, draft: OpaqueAttribute(f"#vector.kind<{parser.word('a kind of reduction')}>"),
    lambda printer, kind: kind_name(kind),
    "add",
)

form("vector.load", "$base[$indices*] : type($base), type(result)", **ACCESS)
form("vector.store", "$value, $base[$indices*] : type($base), type($value)", **ACCESS)
form(
    "vector.maskedload",
    "$base[$indices*], $mask, $fallback : type($base), type($mask), type($fallback) into type(result)",
    **ACCESS,
)
form("vector.maskedstore", "$base[$indices*], $mask, $value : type($base), type($mask), type($value)", **ACCESS)
form(
    "vector.gather",
    "$base[$indices*] [$offsets], $mask, $fallback"
    " : type($base), type($offsets), type($mask), type($fallback) into type(result)",
    **ACCESS,
)
form("vector.broadcast", CAST, attributes=FLAGS)
form("vector.fma", TERNARY, attributes=FLAGS)
form("vector.extract", "$whole@mixed($indices*, #static_position) : type(result) from type($whole)", indices=INDEX)
form(
    "vector.insert",
    "$part, $whole @mixed($indices*, #static_position) : type($part) into type($whole = result)",
    indices=INDEX,
)
form(
    "vector.shuffle",
    "$first, $second #mask : type($first), type($second)",
    mask=INTEGERS,
    first=VectorType,
    result=lambda first, mask: shuffled_type(first, len(mask.values)),
)
form(
    "vector.reduction",
    "<#kind>, $source{, $accumulator*}? : type($source) into type(result)",
    kind=_KIND,
    accumulator=lambda result: result,
    attributes=FLAGS,
)
form("vector.from_elements", "$elements* : type(result)", result=VectorType, elements=lambda result: result.dtype)
