"""Follows a chart's root context, `$`, through its templates.

The context has the cluster's capabilities, and a template can reach them without naming them: by
printing it, by ranging over it, or with a computed key. So only the uses that cannot are known
here: reading a field, testing it, and handing it on, alone or in a `dict`.
"""

import re
from collections.abc import Sequence

Action = Sequence[re.Match[bytes]]

# Fields and methods that give the capabilities, the whole context, or that of another chart.
_REVEALING = frozenset(b"Capabilities Subcharts AsMap PathValue Table YAML".split())
_TESTING = frozenset(b"empty hasKey not".split())
_CHOOSING = frozenset(b"and coalesce default or".split())  # They return one of their arguments.
_KEY = re.compile(rb'"(\w+)"')
_ROUNDS = 5
# What stands in for the result of a command.
_CONTEXT, _OTHER = b"$", b"nil"


class _Revealed(Exception):
    """The context is used in a way that is not known to hide the capabilities."""


def may_reveal_capabilities(templates: Sequence[Sequence[Action]]) -> bool:
    """Whether the output of these templates, which may include each other, can depend on them."""
    flow = _Flow()
    try:
        for _ in range(_ROUNDS):  # A name may be used before the place that gives it the context.
            known = len(flow.holders)
            for template in templates:
                flow.follow(template)
            if len(flow.holders) == known:
                return False
    except _Revealed:
        pass
    return True


class _Flow:
    def __init__(self) -> None:
        # The variables and keys that anywhere in the chart have the context, or a dict with it.
        self.holders = {_CONTEXT}
        self._dots = [True]  # For each open block, whether `.` may be one of those.

    def follow(self, template: Sequence[Action]) -> None:
        self._dots = [True]
        for action in template:
            start = int(action[0][0] == b"-")
            if action[start][0] in (b"else", b"end") and len(self._dots) > 1:
                self._dots.pop()
            self._action(self._without_brackets(action[start:-1]))

    def _action(self, words: list[bytes]) -> None:
        match words:
            case [b"else"] | [b"if", *_] | [b"else", b"if", *_]:
                self._pipeline(words[1 + (words[0] == b"else") :])
                self._dots.append(self._dots[-1])
            case [b"with", *rest] | [b"else", b"with", *rest]:
                self._dots.append(self._pipeline(rest))
            case [b"define" | b"block", _, *rest]:
                self._pipeline(rest)
                self._dots.append(True)
            case [b"template", _, *rest]:
                self._pipeline(rest)
            case [b"range", *rest]:
                if self._pipeline(rest):
                    raise _Revealed
                self._dots.append(False)
            case _:
                if self._pipeline(words) and b"=" not in words:  # It is printed.
                    raise _Revealed

    def _without_brackets(self, tokens: Action) -> list[bytes]:
        """The words of an action, with a stand-in for each pipeline in brackets."""
        levels: list[list[bytes]] = [[]]
        closed_at = -1
        for token in tokens:
            word = token[0]
            if word[:1] in b".$" and not _REVEALING.isdisjoint(word.split(b".")):
                raise _Revealed
            if word == b"(":
                levels.append([])
            elif word == b")" and len(levels) > 1:
                result = _CONTEXT if self._pipeline(levels.pop()) else _OTHER
                levels[-1].append(result)
                closed_at = token.end()
            elif token.start() == closed_at and word.startswith(b"."):  # As in `(dict …).key`.
                levels[-1][-1] += word
            else:
                levels[-1].append(word)
        return levels[0]

    def _pipeline(self, words: list[bytes]) -> bool:
        """Whether its result may have the context."""
        start = words.index(b"=") + 1 if b"=" in words else 0
        command: list[bytes] = []
        piped: list[bytes] = []
        for word in [*words[start:], b"|"]:
            if word == b"|":
                command, piped = [], [_CONTEXT if self._command(command + piped) else _OTHER]
            else:
                command.append(word)
        if piped == [_CONTEXT]:
            self.holders.update(word for word in words[:start] if word.startswith(b"$"))
        return piped == [_CONTEXT]

    def _command(self, words: list[bytes]) -> bool:
        places = [place for place, word in enumerate(words) if self._holds(word)]
        if not places or words[0] in _TESTING or (words[0], places) == (b"include", [2]):
            return False
        if words[0] == b"dict":
            for place in places:
                if not (key := _KEY.fullmatch(words[place - 1])):
                    raise _Revealed
                self.holders.add(key[1])
        elif len(words) > 1 and words[0] not in _CHOOSING:
            raise _Revealed
        return True

    def _holds(self, word: bytes) -> bool:
        if word == b".":
            return self._dots[-1]
        return word[:1] in b".$" and word.rpartition(b".")[2] in self.holders
