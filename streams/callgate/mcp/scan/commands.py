"""Reading a server's command through its wrappers: shells, launchers and the proxy. Nothing here runs it."""

import re
import shlex
from dataclasses import dataclass, field
from itertools import groupby

from callgate.mcp.scan.packages import PROGRAMS, Word, launch

MAX_WRAPPERS = 16
MAX_COMMAND = 32_768

_SHELLS = "(?:ba|z|da|k|a|c|tc|fi)?sh"
# The option after which each kind of program takes code.
_CODE_OPTIONS = {
    _SHELLS: "-[A-Za-z]*c[A-Za-z]*|--command",
    "cmd": "(?i)/[ck]",
    "powershell|pwsh": "(?i)[-/](?:c|com[mand]*|e|ec|enc[a-z]*)",
    r"python[0-9.]*|py": "-[A-Za-z]*c",
    "node|bun|ruby|perl": "-e|-p|--eval|--print",
}
# Programs that run the rest of their arguments, and their options that take a value.
_WRAPPERS = {"env": "-[uC]", "sudo": "-[ug]", "wsl": "-[du]|--(?:distribution|user|cd)", "exec": "-a", "nohup": ""}
_PROXY_OPTIONS = "--(?!unsafe-|help$)[a-z-]+"
_KNOWN = {*PROGRAMS, *_WRAPPERS, "sh", "bash", "zsh", "cmd", "node", "python", "python3", "callgate"}
_OPERATORS = "();<>|&\n`"


@dataclass
class CommandAnalysis:
    code: list[tuple[Word, str]] = field(default_factory=list)  # where code is given, and to which program
    unpinned: list[Word] = field(default_factory=list)
    is_guarded: bool = False
    behind: list[Word] = field(default_factory=list)  # the command that the proxy starts
    proxy_options: list[Word] = field(default_factory=list)


def read_command(command: Word, arguments: list[Word]) -> CommandAnalysis:
    """Analyse a command. Raises ValueError, with a message of our own, for one past the limits."""
    if sum(len(word.text) + 1 for word in (command, *arguments)) > MAX_COMMAND:
        raise ValueError(f"its command is longer than {MAX_COMMAND} characters")
    analysis, words = CommandAnalysis(), [command, *arguments]
    first, *rest = command.text.split() or [""]
    # Some clients take a whole command line here. A path with a space in it is not one.
    if rest and (not re.search(r"[/\\]", first) or _program(first) in _KNOWN):
        analysis.is_guarded = _script(analysis, words, "a shell", 0, always=False)
    else:
        analysis.is_guarded = _follow(analysis, words, 0)
    return analysis


def _program(path: str) -> str:
    return re.sub(r"\.(?:exe|cmd|bat|ps1)$", "", re.split(r"[/\\]", path)[-1].strip().lower())


def _operands(words: list[Word], valued: str) -> list[Word]:
    """What follows the options, of which those that match `valued` take the next word."""
    index = 0
    while index < len(words) and words[index].text.startswith("-"):
        index += 2 if re.fullmatch(valued, words[index].text) else 1
    return words[index:]


def _follow(analysis: CommandAnalysis, words: list[Word], depth: int) -> bool:
    """Follow the words through their wrappers, and return whether the client ends up talking to callgate."""
    if depth > MAX_WRAPPERS:
        raise ValueError(f"its command is wrapped more than {MAX_WRAPPERS} times")
    while words and re.match(r"\w+=", words[0].text):
        words = words[1:]
    if not words:
        return False
    program, arguments = _program(words[0].text), words[1:]
    texts = [word.text for word in arguments]
    if program == "callgate":
        if texts[:1] == ["proxy"]:
            analysis.behind = _operands(arguments[1:], _PROXY_OPTIONS)
            analysis.proxy_options = arguments[1 : len(arguments) - len(analysis.behind)]
            _follow(analysis, analysis.behind, depth + 1)
        return texts[:1] in (["proxy"], ["self-check"])
    if program in _WRAPPERS:
        return _follow(analysis, _operands(arguments, _WRAPPERS[program]), depth + 1)
    if pattern := next((option for name, option in _CODE_OPTIONS.items() if re.fullmatch(name, program)), None):
        is_shell = bool(re.fullmatch(f"{_SHELLS}|cmd|powershell|pwsh", program))
        for index, text in enumerate(texts[:-1]):
            after = arguments[index + 1 :]
            if text == "-m" and not is_shell:
                return _follow(analysis, after, depth + 1)
            if re.fullmatch(pattern, text):
                if is_shell:  # Windows needs `cmd /c` to start npx at all
                    return _script(analysis, after, program, depth, always=program != "cmd")
                analysis.code.append((after[0], program))
                return False
            if not is_shell and not text.startswith("-"):  # the options after a script's name are the script's
                break
    started = launch(program, arguments)
    analysis.unpinned += started.unpinned
    return _follow(analysis, started.command, depth + 1)


def _script(analysis: CommandAnalysis, parts: list[Word], shell: str, depth: int, always: bool) -> bool:
    words = [word for part in parts for word in _split(part)]
    if always or any(_is_operator(word) and word.text.strip("()") for word in words):  # not "Program Files (x86)"
        analysis.code.append((parts[0], shell))
    commands = [list(group) for is_operator, group in groupby(words, _is_operator) if not is_operator]
    guarded = [_follow(analysis, command, depth + 1) for command in commands]
    return any(guarded[-1:])


def _is_operator(word: Word) -> bool:
    return bool(word.text) and not word.text.strip(_OPERATORS)


def _split(script: Word) -> list[Word]:
    """Split a script into words. This need only find its programs, since the script is reported in any case."""
    lexer = shlex.shlex(script.text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters, lexer.escape = " \t\r", True, "", ""
    try:
        texts = list(lexer)
    except ValueError:
        texts = script.text.split()
    return [script._replace(text=text) for text in texts]
