"""What one command line runs: its program, and whatever that program is told to run in turn."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from callgate.inspection.text_search import compiled
from callgate.records.messages import MessageError

Word = str | None  # None: known only when the command runs
MOST_NESTING = 16


class CommandRefused(MessageError):
    """Says why a command is refused. Its text parameters are parts of the command, which may hold a credential."""


class Wrapper(NamedTuple):
    """A program that runs its operands. An option that is not listed is refused, as it could hide the program."""

    flags: str = ""
    valued: str = ""
    operands: int = 0  # those that come before the program


_WRAPPERS = {
    "env": Wrapper("- -i --ignore-environment -0", "-u --unset"),
    "sudo": Wrapper("-n -H -E", "-u -g --user --group"),
    "doas": Wrapper("-n", "-u"),
    "xargs": Wrapper("-0 -r -t -x --null --no-run-if-empty", "-n -P -L -d -s -I --max-args --max-procs"),
    "timeout": Wrapper("--foreground --preserve-status", "-s -k --signal --kill-after", 1),
    "nice": Wrapper("", "-n --adjustment"),
    "ionice": Wrapper("-t", "-c -n"),
    "stdbuf": Wrapper("", "-i -o -e"),
    "time": Wrapper("-p"),
    "command": Wrapper("-p"),
    "setsid": Wrapper("-f -w"),
    "taskset": Wrapper("-c", "", 1),
    "flock": Wrapper("-n -s -x", "-w", 1),
    "chroot": Wrapper(operands=1),
    "strace": Wrapper("-f -c"),
    **dict.fromkeys(("nohup", "exec", "builtin", "busybox", "toybox", "unshare", "nsenter", "ltrace"), Wrapper()),
}
_SHELLS = {"sh", "bash", "dash", "ash"}
# These run text as code, rebind names, or evaluate the subscripts in their operands.
_OPAQUE = (
    r"\.|source|alias|trap|hash|enable|let|declare|typeset|mapfile|readarray|getopts|compgen|complete|bind|fc|shopt"
    r"|coproc|jobs|history|su|runuser|watch|script|parallel|zsh|ksh|mksh|fish|t?csh|pwsh|powershell|cmd"
)
_RESERVED = r"if|then|elif|else|fi|for|in|do|done|while|until|case|esac|select|function|[{}!]|\[\[|\]\]"
# Variables that choose what runs or what it loads, and those that bash evaluates as arithmetic.
_STEERING = (
    r"(?:LD|DYLD|GIT|SSH|SUDO|XDG|CARGO|PIP|UV|YARN|GLIBC|GCONV|OPENSSL|DOCKER|CURL|PYTEST)_.*|(?i:npm_config_.*)"
    r"|(?:BASH|PERL|RUBY|LESS|MAKE|PROMPT|HIST|MAIL|ZDOT|POSIX).*|PYTHON(?!UNBUFFERED|DONTWRITE|HASHSEED|UTF8|IOENC).*"
    r"|.*(?:PATH|PAGER|EDITOR|OPTS?|OPTIONS|FLAGS|COMMAND|CMD|SHELL|HOME|CONFIG|RC|ASKPASS|WRAPPER|PRELOAD|_RSH|IGNORE)"
    r"|(?i:.*_proxy)|ENV|IFS|PS[0-4]|VISUAL|BROWSER|CC|CXX|LD|AR|TAPE|S?RANDOM|SECONDS|OPTIND|LINENO|path"
)


def check_variable(name: Word) -> None:
    if name is None or not compiled(r"[A-Za-z_]\w*").fullmatch(name) or compiled(_STEERING).fullmatch(name):
        raise CommandRefused("shell/sets-variable", name or "?")


def is_special(name: str) -> bool:
    return name in _WRAPPERS or bool(compiled(f"{_OPAQUE}|{_RESERVED}|eval|set|unset|export|readonly").fullmatch(name))


class Programs:
    """The programs that an argument may run. Each check raises CommandRefused."""

    def __init__(self, entries: Sequence[str], check_script: Callable[[str, int], None]) -> None:
        self._entries = [words for entry in entries if (words := entry.split())]
        self._check_script = check_script

    def check_write(self) -> None:
        if [">"] not in self._entries:
            raise CommandRefused("shell/writes-file")

    def lists(self, words: Sequence[Word]) -> bool:
        return any(list(words[: len(entry)]) == entry for entry in self._entries)

    def check(self, words: Sequence[Word], depth: int) -> None:
        if depth > MOST_NESTING:
            raise CommandRefused("shell/nested-programs", MOST_NESTING)
        if (program := words[0]) is None:
            raise CommandRefused("shell/computed-program")
        if not self.lists(words):
            partly = any(entry[0] == program for entry in self._entries)
            shown = " ".join(word or "?" for word in words[: 1 + partly])
            raise CommandRefused("shell/unlisted-program", shown)
        name, rest = program.rpartition("/")[2], words[1:]
        if compiled(f"{_OPAQUE}|{_RESERVED}").fullmatch(name):
            if list(words) not in self._entries or not rest:
                raise CommandRefused("shell/opaque-program", name)
        elif name in _WRAPPERS:
            self._wrapped(name, rest, depth + 1)
        elif name in _SHELLS:
            self._shell(words, depth + 1)
        elif name == "eval":
            self._check_script(" ".join(_known(name, rest)), depth + 1)
        elif name == "find":
            self._find(_known(name, rest), depth + 1)
        else:
            _check_operands(name, rest)

    def _wrapped(self, name: str, words: Sequence[Word], depth: int) -> None:
        if name == "command" and words and words[0] in ("-v", "-V"):
            return
        wrapper, at, replaced = _WRAPPERS[name], 0, None
        while at < len(words) and (word := _known(name, words[at : at + 1])[0]).startswith("-"):
            at += 1
            if word == "--":
                break
            if word in wrapper.flags.split():
                continue
            option, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
            if option not in wrapper.valued.split() or word.endswith("="):
                raise CommandRefused("shell/hiding-option", f"{name} {word}")
            if not value:
                value, at = "".join(_known(name, words[at : at + 1])), at + 1
            replaced = value if option == "-I" else replaced
        _known(name, words[at : at + wrapper.operands])
        at += wrapper.operands
        while name in ("env", "sudo", "time") and at < len(words) and "=" in (setting := words[at] or ""):
            check_variable(setting.partition("=")[0])
            at += 1
        inner = list(words[at:])
        if name == "xargs":  # it adds words from its input
            inner = [None if replaced and replaced in (each or "") else each for each in inner or ["echo"]] + [None]
        if inner:
            self.check(inner, depth)
        elif name in ("chroot", "unshare", "nsenter"):
            raise CommandRefused("shell/starts-shell", name)

    def _shell(self, words: Sequence[Word], depth: int) -> None:
        at, inline = 1, False
        while at < len(words) and compiled("-[celux]+|-[eux]*o").fullmatch(option := words[at] or ""):
            if option.endswith("o") and list(words[at + 1 : at + 2]) != ["pipefail"]:
                break
            at, inline = at + 1 + option.endswith("o"), inline or "c" in option
        script = words[at] if at < len(words) else None
        if inline and script is not None and not script.startswith(("-", "+")):
            if words[0] != "bash" and compiled(r"\$'|&>|\[\[|\(\(|\bfunction\b|\+=").search(script):
                raise CommandRefused("shell/other-shell", words[0] or "")
            self._check_script(script, depth)
        elif inline or at > 1 or not script or script.startswith("-") or [words[0], script] not in self._entries:
            raise CommandRefused("shell/unread-script", words[0] or "")

    def _find(self, words: list[str], depth: int) -> None:
        start = None
        for at, word in enumerate([*words, ";"]):
            if start is None:
                if word in ("-exec", "-execdir", "-ok", "-okdir"):
                    start = at + 1
                elif word in ("-delete", "-fls") or word.startswith("-fprint"):
                    self.check_write()
            elif word == ";" or (word == "+" and words[at - 1] == "{}"):
                self.check([None if "{}" in each else each for each in words[start:at]] or [None], depth)
                start = None
            elif word in ("-exec", "-execdir", "-ok", "-okdir", "-delete") or word.startswith(("-fprint", "-fls")):
                raise CommandRefused("shell/find-actions")  # the first may be a test's operand


def _known(name: str, words: Sequence[Word]) -> list[str]:
    known = [word for word in words if word is not None]
    if len(known) < len(words):
        raise CommandRefused("shell/computed-operands", name)
    return known


def _check_operands(name: str, words: Sequence[Word]) -> None:
    """Builtins that take variable names evaluate any subscript in them, and a subscript can run programs."""
    if name in ("export", "local", "readonly", "unset", "read"):
        for word in _known(name, words):
            if word != "-r":
                check_variable(word.partition("=")[0])
                if word.partition("=")[2].startswith("("):
                    raise CommandRefused("shell/array")
    elif name in ("test", "[", "wait", "printf"):
        if any(
            word.startswith(("-v", "-R", "-p", "-np", "-fp"))
            for word in _known(name, words[:1] if name == "printf" else words)
        ):
            raise CommandRefused("shell/evaluated-name", name)
    elif name == "set" and not compiled(r"(?:[-+][euxf]+ |[-+][euxf]*o (?:pipefail|errexit|nounset) )*").fullmatch(
        "".join(f"{word} " for word in _known(name, words))
    ):
        raise CommandRefused("shell/changes-option")
    elif name == "git":
        at = 0
        while at < len(words) and (word := _known(name, words[at : at + 1])[0]).startswith("-"):
            if word.startswith(("-c", "--config-env", "--exec-path")):
                raise CommandRefused("shell/git-option", word)
            at += 2 if word in ("-C", "--git-dir", "--work-tree", "--namespace") else 1
