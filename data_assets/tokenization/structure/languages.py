"""The labels, and for each language the parts of its syntax tree that get them.

Rules are node kinds, as the grammar names them, with spaces between:

- `kind` labels every such node, with all that is inside it.
- `parent>kind` does so only below that parent, and outranks `kind`.
- `parent.field` labels the name in that field. `names` says which field leads on to the name, as from `a.b` to `b`.

A language's rules outrank the common ones.
"""

import difflib
from dataclasses import dataclass, field

from data_assets.sources.keys import LANGUAGE_BY_ENDING, language_named

_LABEL_NAMES = (
    "none import function_def class_def if elif else for while try except return assignment call comment string number "
    "operator delimiter indent dedent decorator lambda with async await break continue raise yield assert global "
    "nonlocal"
)
LABELS = {name: number for number, name in enumerate(_LABEL_NAMES.split())}
MAX_DEPTH = 31

COMMON_RULES = {
    **{word: word for word in ("import", "if", "else", "for", "while", "try", "return", "break", "continue")},
    **{word: word for word in ("async", "await", "yield", "assert")},
    "class_def": "class enum interface struct union",
    "except": "catch finally",
    "raise": "throw",
    "comment": "comment line_comment block_comment",
    "string": "string string_literal raw_string_literal char_literal",
    "assignment": "= := += -= *= /= //= %= **= &= |= ^= &^= <<= >>= >>>= @= &&= ||= ??=",
    "operator": "+ - * / // % ** ++ -- == != === !== <> < > <= >= <=> && || ?? ! ~ & | ^ &^ << >> >>> ? <- .. ..=",
    "delimiter": "( ) [ ] { } [[ ]] , ; : :: . ... -> =>",
}
OPENING, CLOSING = "( [ { [[", ") ] } ]]"


@dataclass(frozen=True)
class Language:
    aliases: str  # Its other names.
    rules: dict[str, str]
    names: dict[str, str] = field(default_factory=dict)
    opening: str = ""  # Beside brackets, what starts a level of nesting. The level ends with its parent at the latest.
    closing: str = ""  # What ends one before itself,
    last: str = ""  # and after itself.
    literals: str = ""  # Kinds that are a string or a number, as their first character says.


_PYTHON_BLOCKS = (
    "function_definition class_definition if_statement elif_clause else_clause for_statement while_statement "
    "try_statement except_clause finally_clause with_statement match_statement case_clause"
)

# By the name of the grammar's package, `tree_sitter_NAME`.
LANGUAGES = {
    "python": Language(
        aliases="python2 python3",
        rules={
            "import": "import_from_statement>from future_import_statement>from __future__",
            "function_def": "def function_definition.name",
            "class_def": "class_definition.name",
            "if": "match case",
            **{word: word for word in ("elif", "except", "lambda", "with", "raise", "global", "nonlocal")},
            "call": "call.function",
            "number": "integer float",
            "operator": "and or not in is @",
            "for": "for_statement>in for_in_clause>in",
            "decorator": "decorator>@ decorator>identifier decorator>attribute",
        },
        names={"attribute": "attribute"},
        opening=" ".join(f"{parent}>:" for parent in _PYTHON_BLOCKS.split()),
        last="block",
    ),
    "javascript": Language(
        aliases="node nodejs ecmascript",
        rules={
            "import": "from",
            "function_def": "function function_declaration.name generator_function_declaration.name "
            "function_expression.name method_definition.name",
            "class_def": "class_declaration.name",
            "if": "switch case",
            "else": "switch_default>default",
            "for": "of for_in_statement>in",
            "while": "do",
            "call": "call_expression.function new_expression.constructor",
            "comment": "html_comment hash_bang_line",
            "string": "template_string regex jsx_text",
            "number": "number",
            "operator": "in instanceof typeof new delete void",
            "delimiter": "optional_chain </ /> jsx_opening_element>< jsx_opening_element>> jsx_closing_element>> "
            "jsx_self_closing_element><",
            "decorator": "@ decorator>identifier decorator>member_expression",
            "lambda": "=>",
            "with": "with using",
        },
        names={"member_expression": "property"},
    ),
    "java": Language(
        aliases="",
        rules={
            "function_def": "method_declaration.name constructor_declaration.name",
            "class_def": "record @interface class_declaration.name interface_declaration.name enum_declaration.name "
            "record_declaration.name annotation_type_declaration.name",
            "if": "switch case",
            "else": "switch_label>default",
            "while": "do",
            "call": "method_invocation.name object_creation_expression.type",
            "string": "character_literal",
            "number": "decimal_integer_literal hex_integer_literal octal_integer_literal binary_integer_literal "
            "decimal_floating_point_literal hex_floating_point_literal",
            "operator": "instanceof new",
            "delimiter": "type_arguments>< type_arguments>> type_parameters>< type_parameters>>",
            "decorator": "marker_annotation annotation>@ annotation>identifier annotation>scoped_identifier",
            "lambda": "lambda_expression>->",
        },
    ),
    "cpp": Language(
        aliases="c cplusplus cuda",
        rules={
            "import": "#include using_declaration>using",
            "function_def": "function_declarator.declarator",
            "class_def": "class_specifier.name",
            "none": "type_parameter_declaration>class optional_type_parameter_declaration>class",
            "if": "switch case #if #ifdef #ifndef",
            "elif": "#elif #elifdef #elifndef",
            "else": "case_statement>default #else",
            "while": "do",
            "return": "co_return",
            "await": "co_await",
            "yield": "co_yield",
            "assert": "static_assert",
            "call": "call_expression.function",
            "string": "system_lib_string",
            "number": "number_literal",
            "operator": "and or not xor new delete sizeof",
            "delimiter": "template_argument_list>< template_argument_list>> template_parameter_list>< "
            "template_parameter_list>>",
            "decorator": "attribute_declaration",
            "lambda": "lambda_capture_specifier",
        },
        names={
            "field_expression": "field",
            **dict.fromkeys(["qualified_identifier", "template_function", "template_method", "template_type"], "name"),
        },
    ),
    "go": Language(
        aliases="golang",
        rules={
            "function_def": "func function_declaration.name method_declaration.name",
            "class_def": "type_declaration>type type_spec.name",
            "if": "switch select case",
            "else": "default",
            "for": "range",
            "call": "call_expression.function",
            "string": "interpreted_string_literal rune_literal",
            "number": "int_literal float_literal imaginary_literal",
            "lambda": "func_literal>func",
            "async": "go",
        },
        names={"selector_expression": "field"},
    ),
    "rust": Language(
        aliases="",
        rules={
            "import": "use extern_crate_declaration>extern extern_crate_declaration>crate",
            "function_def": "fn macro_rules! function_item.name function_signature_item.name macro_definition.name",
            "class_def": "trait impl_item>impl impl_item>for struct_item.name enum_item.name union_item.name "
            "trait_item.name",
            "if": "match",
            "for": "for_expression>in",
            "while": "loop",
            "try": "try_expression>?",
            "call": "call_expression.function macro_invocation.macro macro_invocation>!",
            "comment": "shebang",
            "number": "integer_literal float_literal",
            "operator": "type_cast_expression>as",
            "delimiter": "type_arguments>< type_arguments>> type_parameters>< type_parameters>>",
            "decorator": "attribute_item># inner_attribute_item># attribute>identifier attribute>scoped_identifier",
            "lambda": "closure_parameters>|",
            "global": "static_item>static",
        },
        names={"field_expression": "field", "scoped_identifier": "name", "generic_function": "function"},
    ),
    "sql": Language(
        aliases="postgresql postgres mysql sqlite plsql plpgsql tsql",
        rules={
            "function_def": "keyword_function keyword_procedure create_function>object_reference "
            "create_procedure>object_reference",
            "class_def": "create_table>keyword_table create_view>keyword_view create_type>keyword_type "
            "create_table>object_reference create_view>object_reference create_type>object_reference",
            "if": "keyword_if keyword_case keyword_when",
            "else": "keyword_else",
            "while": "keyword_while",
            "return": "keyword_return",
            "assignment": "assignment>= var_declaration>= set_statement>=",
            "call": "invocation>object_reference",
            "comment": "marginalia",
            "operator": "= op_other op_unary_other keyword_and keyword_or keyword_not keyword_in keyword_is "
            "keyword_like keyword_between",
            "with": "keyword_with",
        },
        opening="keyword_begin keyword_case",
        closing="keyword_end",
        literals="literal",
    ),
}

_BY_NAME = {word: name for name, language in LANGUAGES.items() for word in [name, *language.aliases.split()]}
_BY_ENDING = {ending: _BY_NAME[name] for ending, name in LANGUAGE_BY_ENDING.items() if name in _BY_NAME}


def parser_named(word: str | None) -> str | None:
    """The key in `LANGUAGES` for a source's `language`, which may also be an alias or a file ending."""
    return (_BY_NAME | _BY_ENDING).get((word or "").lower())


def intended_language(word: str | None) -> str | None:
    """The language with a parser that `word` looks like a misspelling of. Languages with no parser are no mistake."""
    word = (word or "").lower()
    if parser_named(word) or language_named(word) or len(word) < 4:  # Shorter words are codes of human languages.
        return None
    return next(iter(difflib.get_close_matches(word, list(_BY_NAME), n=1, cutoff=0.75)), None)


def parser_of_file(path: str) -> str | None:
    return _BY_ENDING.get(path.rpartition(".")[2].lower()) if "." in path else None
