"""An argument declared as a shell command may run only listed programs.

tree-sitter-bash is built for editors: it skips some text that bash reads, and leaves some substitutions unparsed.
So only known node types are accepted, and every leaf and every gap between nodes is matched against bash's own rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from callgate.inspection.credentials.in_text import quoted
from callgate.inspection.shell.programs import MOST_NESTING, CommandRefused, Programs, Word, check_variable, is_special
from callgate.inspection.text_search import compiled, searcher
from callgate.records.messages import Message, message

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST_COMMAND = 32_768
_DEEPEST_TREE = 120
_MOST_HEREDOCS = 16
_LONGEST_HEREDOC_LINE = 4096
_MOST_PIPES = 512

_GROUPS = {
    *("program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "do_group", "variable_assignments"),
}
_NAME = r"(?:[A-Za-z_]\w*|[0-9]+|[@*#?$!-])"
_EXPANSION = rf"\${_NAME}|\$\{{#?{_NAME}\}}|\$\{{{_NAME}(?::?[-+?]|##?|%%?|//?|\^\^?|,,?)(?:[\w ./*:@,+=-]|\$\w)*\}}"
_OPERAND = r"""(?:[\w./:+@=-]+|"(?:[\w ./:+@=-]|\$\w|\$\{\w+\})*"|'[\w ./:+@=-]*')"""
_TEST = rf"(?:! )?(?:-[defLnrswxz] {_OPERAND}|{_OPERAND} (?:==?|!=) {_OPERAND})"
_NUMBER_TEST = rf"(?:! )?{_OPERAND} -(?:eq|ne|[lg][te]) {_OPERAND}"  # only `[[` evaluates these as arithmetic
_INERT = r"(?:[^$`\\]|\\[^\n]|\$(?![({\[\\]))*+"  # text in double quotes or a heredoc that runs nothing
_HEREDOC = r"""(?s)<(?=<[-\s]*+('(?:\\.|[^'])*+|"(?:\\.|[^"])*+|(?:\\.|\S)*+))"""
# The grammar's scanner indexes a C table with each code point, and crashes on large ones. To bash, bytes past ASCII
# are plain parts of a word, as % is, so the parser sees that in their place.
_ONLY_ASCII = bytes(range(128)) + b"%" * 128


def check_shell(value: object, programs: Sequence[str]) -> Message | None:
    """Why the command is refused, or None. A string is read as bash; a list is one program and its arguments."""
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not words or not all(isinstance(word, str) for word in words):
        return message("shell/not-text")
    if sum(map(len, words)) + len(words) - 1 > LONGEST_COMMAND:
        return message("shell/too-long", LONGEST_COMMAND)
    allowed: Programs = Programs(programs, lambda script, depth: _Script(script, allowed, depth).check())
    try:
        if compiled("[\0\ud800-\udfff]").search("".join(words)):
            raise CommandRefused("shell/broken-character")
        if isinstance(value, str):
            _Script(value, allowed, 0).check()
        else:
            allowed.check(words, 0)
    except CommandRefused as refusal:
        found, source = refusal.message, " ".join(words)
        return message(found.id, *(quoted(part, source) if type(part) is str else part for part in found.parameters))
    return None


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Script:
    def __init__(self, text: str, programs: Programs, depth: int) -> None:
        self.text, self.source, self.programs, self.depth = text, text.encode(), programs, depth
        self.functions: set[str] = set()
        self.level = 0

    def check(self) -> None:
        from tree_sitter import Parser

        if self.depth > MOST_NESTING:
            raise CommandRefused("shell/nested-programs", MOST_NESTING)
        if compiled(r"[\x00-\x08\x0b-\x1f\x7f]").search(self.text):
            raise CommandRefused("shell/control-character")
        # The grammar's scanner keeps open heredocs in a small fixed buffer.
        heredocs = [match[1] for match in islice(compiled(_HEREDOC).finditer(self.text), _MOST_HEREDOCS + 1)]
        if len(heredocs) > _MOST_HEREDOCS or sum(len(each.encode()) for each in heredocs) > 512:
            raise CommandRefused("shell/many-heredocs", _MOST_HEREDOCS)
        if heredocs and max(map(len, self.text.split("\n"))) > _LONGEST_HEREDOC_LINE:  # it rereads the line at each $
            raise CommandRefused("shell/long-heredoc-line", _LONGEST_HEREDOC_LINE)
        if self.text.count("|") > _MOST_PIPES:  # recovery from an error is quadratic in a pipeline's length
            raise CommandRefused("shell/many-pipes", _MOST_PIPES)
        root = Parser(_bash()).parse(self.source.translate(_ONLY_ASCII)).root_node
        if root.has_error or not root.child_count:
            raise CommandRefused("shell/unparsed")
        self._gap(0, root.start_byte, lines=True)
        self._gap(root.end_byte, len(self.source), lines=True)
        self._statement(root)

    def _of(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def _between(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def _expect(self, pattern: str, text: str) -> None:
        if not compiled(pattern).fullmatch(text):
            raise CommandRefused("shell/unsure", text)

    def _gap(self, start: int, end: int, lines: bool) -> None:
        """A continued line joins words, so it separates nothing without a blank beside it."""
        blank = r"[ \t\n]" if lines else r"[ \t]"
        self._expect(rf"(?:(?:\\\n)*+{blank}(?:\\\n)*+)*+", self._between(start, end))

    def _children(self, node: Node, lines: bool = False) -> list[Node]:
        """The children, once it is certain that the parser skipped nothing between them."""
        children, position = node.children, node.start_byte
        for at, child in enumerate(children):
            self._gap(position, child.start_byte, lines and not child.type.endswith("_redirect"))
            if not child.is_named and self._of(child).lstrip(" \t\n") != child.type:  # it swallowed what came before
                raise CommandRefused("shell/unsure", self._of(child))
            if at and position == child.start_byte and child.is_named and children[at - 1].is_named:
                # Just before a redirection, bash reads a number or {name} as the descriptor.
                descriptor = compiled(r"(?:(?:^|\s)[0-9]+|\})$").search(self._of(children[at - 1])[-24:])
                redirects = self.source[position] in b"<>" and not descriptor
                if not redirects and node.type not in ("concatenation", "function_definition"):
                    raise CommandRefused("shell/unsure", self._of(child))
            position = child.end_byte
        self._gap(position, node.end_byte, lines)
        return children

    def _enter(self) -> None:
        self.level += 1
        if self.level + self.depth * 20 > _DEEPEST_TREE:
            raise CommandRefused("shell/too-deep")

    def _statement(self, node: Node) -> None:
        self._enter()
        kind = node.type
        if not node.is_named:
            self._token(node)
        elif kind == "comment":
            self._expect(r"[ \t\n;]?#[^\n]*", self._between(max(0, node.start_byte - 1), node.end_byte))
        elif kind in _GROUPS:
            for child in self._children(node, lines=True):
                self._statement(child)
        elif kind in ("command", "declaration_command", "unset_command"):
            self._command(node)
        elif kind == "variable_assignment":
            name, *rest = self._children(node)
            check_variable(self._of(name))
            self._expect(r"\+?=", self._between(name.end_byte, rest[-1].start_byte if rest[1:] else node.end_byte))
            for value in rest[1:]:
                self._word(value)
        elif kind.endswith("_redirect"):
            if self._redirect(node):
                raise CommandRefused("shell/redirection-first")
        elif kind in ("for_statement", "case_statement", "case_item"):
            self._choice(node)
        elif kind == "function_definition":
            self._function(node)
        elif kind == "test_command":
            self._expect(rf"\[ (?:{_TEST}|{_NUMBER_TEST}) \]|\[\[ {_TEST} \]\]", self._of(node))
            if not any(self.programs.lists([name]) for name in ("test", "[", "[[")):
                self.programs.check(["test"], self.depth)
        else:
            raise CommandRefused("shell/unchecked-syntax", self._of(node))
        self.level -= 1

    def _token(self, node: Node) -> None:
        """A keyword is one only when it stands alone; `((` starts arithmetic."""
        text = self._between(node.start_byte, node.end_byte + 1)
        self._expect(r"(?s)(?:[a-z]+|[{}!])[ \t\n;&|)<>`]?|(?:&&|\|[|&]?|;;?&?|&|\)).?|\([^(]", text)

    def _command(self, node: Node) -> None:
        words: list[Word] = []
        for child in self._children(node):
            if child.type == "variable_assignment" or child.type.endswith("_redirect"):
                self._statement(child)
            elif child.type == "command_name":
                words.append(self._word(child.children[0]))
            else:
                words.append(self._word(child) if child.is_named and child.type != "variable_name" else self._of(child))
        if words and words[0] not in self.functions:
            self.programs.check(words, self.depth)

    def _choice(self, node: Node) -> None:
        for at, child in enumerate(self._children(node, lines=True)):
            role = node.field_name_for_child(at)
            if role == "variable":
                check_variable(self._of(child))
            elif child.type == "extglob_pattern":
                self._expect(r"[\w*?.-]+", self._of(child))
            elif role == "value":
                self._word(child)
            else:
                self._statement(child)

    def _function(self, node: Node) -> None:
        name = ""
        for child in self._children(node, lines=True):
            if child.type == "word":
                name = self._of(child)
            else:
                self._statement(child)
        self._expect(r"[A-Za-z_]\w*", name)
        if is_special(name) or name in self.functions or self.programs.lists([name]):
            raise CommandRefused("shell/redefinition", name)
        # Only a definition that is sure to have run can stand for the name; otherwise a program of that name would.
        if self.level == 2 and not (node.next_sibling and node.next_sibling.type == "&"):
            self.functions.add(name)

    def _redirect(self, node: Node) -> list[Node]:
        """Check a redirection, and return the words after its target, which bash gives to the program."""
        if node.type == "heredoc_redirect":
            self._heredoc(node)
            return []
        children = self._children(node)
        if children[0].type == "file_descriptor":
            self._expect("[0-9]+", self._of(children.pop(0)))
        operator, target = children[0].type, self._word(children[1]) if children[1:] else "-"
        if operator == "<<<" or operator.endswith("&-"):
            return children[1 + (operator == "<<<") :]
        if children[1:] and children[1].type == "process_substitution":
            return children[2:]
        if target is None or compiled(r"~[-+]|.*/dev/+(?:tcp|udp)/").match(target):
            raise CommandRefused("shell/computed-redirection")
        duplicates = operator in (">&", "<&") and compiled("[0-9]+-?|-").fullmatch(target)
        if operator != "<" and not duplicates and target not in ("/dev/null", "/dev/stdout", "/dev/stderr"):
            self.programs.check_write()
        return children[2:]

    def _heredoc(self, node: Node) -> None:
        children = node.children
        kinds = [child.type for child in children]
        if kinds[-2:] != ["heredoc_body", "heredoc_end"] or kinds[0] not in ("<<", "<<-"):
            raise CommandRefused("shell/unsure", self._of(node))
        self._expect("<<-?", self._between(node.start_byte, children[0].end_byte))
        opener, *rest, body, end = children[1:]
        self._expect(r"""\w+|'[\w -]+'|"[\w -]+"|\\\w+""", written := self._of(opener))
        self._expect(r"[ \t]*", self._between(children[0].end_byte, opener.start_byte))
        self._expect(r"[ \t\n]", self._between(opener.end_byte, opener.end_byte + 1))
        position = opener.end_byte
        for child in rest:
            self._gap(position, child.start_byte, lines=False)
            self._expect(r"(?:[^\n<]|<(?!<))*+", self._of(child))
            self._statement(child)
            position = child.end_byte
        # Bash ends the body at the first line that is exactly the delimiter.
        head, *lines = self._between(position, end.end_byte).split("\n")
        delimiter = written.strip("'\"\\")
        ends = [at for at, line in enumerate(lines) if (line.lstrip("\t") if kinds[0] == "<<-" else line) == delimiter]
        if head.strip(" \t") or ends != [len(lines) - 1] or self.source[end.end_byte : end.end_byte + 1] not in b"\n":
            raise CommandRefused("shell/unsure", written)
        if written == delimiter:
            self._interpolated(position, end.start_byte, body.named_children)
        elif self.level > 6 and compiled(rf"(?m)^\t*{delimiter}.").search("\n".join(lines)):
            raise CommandRefused("shell/unsure", written)  # inside a substitution, bash also ends the body at `EOF)`

    def _interpolated(self, start: int, end: int, children: list[Node]) -> str | None:
        """Text in which only `$` and backticks are special. Returns it if it has no expansion."""
        expansions = [child for child in children if child.type not in ("string_content", "heredoc_content")]
        for child in expansions:
            self._expect(_INERT, self._between(start, child.start_byte))
            self._word(child, in_quotes=True)
            start = child.end_byte
        self._expect(_INERT, text := self._between(start, end))
        return None if expansions or compiled(r"(?<!\\)(?:\\\\)*+\$[\w@*#?$!-]").search(text) else text

    def _word(self, node: Node, in_quotes: bool = False) -> Word:
        """Check what a word runs, and return its value if that is fixed."""
        self._enter()
        value = self._value(node, self._of(node).lstrip(" \t\n") if in_quotes else self._of(node))
        self.level -= 1
        return value

    def _value(self, node: Node, text: str) -> Word:
        kind = node.type
        if kind in ("word", "number", "=="):
            self._expect(r"""(?!#)(?:[^ \t\n;&|<>()$`'"\\]|\\[^\n])++""", text)
            patterned = compiled(r"[*?\[]").search(compiled(r"\\.").sub("", text))
            return None if patterned else compiled(r"\\(.)").sub(r"\1", text)
        if kind == "$" and self.source[node.end_byte : node.end_byte + 1] in b" \t\n":
            return "$" if text == "$" else None
        if kind == "raw_string":
            self._expect("'[^']*'", text)
            return text[1:-1]
        if kind == "string":
            self._expect(r'(?s)".*"', text)
            inner = self._interpolated(node.start_byte + 1, node.end_byte - 1, node.named_children)
            return inner and compiled(r'\\([$`"\\])').sub(r"\1", inner)
        if kind == "concatenation":
            children = self._children(node)
            self._expect("", text[len("".join(map(self._of, children))) :])
            parts = [self._word(child) for child in children]
            unquoted = "".join(self._of(child) for child in children if child.type == "word")
            braces = searcher(r"\{.*(?:,|\.\.).*\}")(unquoted)
            return None if braces or None in parts else "".join(map(str, parts))
        if kind in ("command_substitution", "process_substitution"):
            self._expect(r"""(?s)[$<>]\((?!\().*\)|`[^`\\'"#\n]*`""", text)
            for child in self._children(node, lines=True)[1:-1]:
                self._statement(child)
        elif kind in ("simple_expansion", "expansion"):
            self._expect(_EXPANSION, text)
        elif kind == "arithmetic_expansion":  # a variable's value would be evaluated, and can hold a substitution
            if not compiled(r"\$\(\([0-9 +*/%()<>=!&|^~?:-]*\)\)").fullmatch(text):
                raise CommandRefused("shell/arithmetic", text)
        elif kind == "ansi_c_string":
            self._expect(r"\$'(?:[^'\\]|\\[^'c])*+'", text)
        elif kind == "brace_expression":
            self._expect(r"\{[0-9]{1,4}\.\.[0-9]{1,4}\}", text)
        else:
            raise CommandRefused("shell/unchecked-syntax", text)
        return None
