"""Match one name against a pattern with `*`, `?`, `[a-c]`, `[^a]` and backslash escapes."""

import re

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_MEMBER = re.compile(r"\\?(.)(?:-\\?(.))?", re.DOTALL)


def has_wildcards(pattern: str) -> bool:
    return any(character in pattern for character in "*?[\\")


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """For `fullmatch`. A star never gives back what it skipped, so many stars cost no more than one each."""
    runs = [""]
    for token in _TOKEN.findall(pattern):
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _one_character(token)
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + middle + (f".*{runs[-1]}" if len(runs) > 1 else ""), re.DOTALL)


def _one_character(token: str) -> str:
    if token == "?":
        return "."
    if len(token) < 3:
        return re.escape(token[-1])
    is_negated = token[1] in "!^"
    ranges = [(low, high or low) for low, high in _MEMBER.findall(token[1 + is_negated : -1])]
    members = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ranges if low <= high)
    if not members:
        return "." if is_negated else "(?!)"
    return f"[{'^' * is_negated}{members}]"
