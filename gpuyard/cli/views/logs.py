"""Logs on standard output: as text, or as one JSON list that is written as the lines come."""

import json
from collections.abc import Sequence

from gpuyard.cli.output import Output
from gpuyard.cli.views.plain import PlainView, label
from gpuyard.client.listener import LogLine


class LogPrinter(PlainView):
    """What it says about the run's state goes to standard error, so that a pipe gets the log alone."""

    def __init__(self, output: Output, with_run: bool, with_rank: bool) -> None:
        super().__init__(Output(aside=True))
        self._logs = output
        self._with_run = with_run
        self._is_labelled = with_run or with_rank
        self._is_list_open = False

    def __enter__(self) -> "LogPrinter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._logs.as_json and (self._is_list_open or kind is None):
            print("\n]" if self._is_list_open else "[]")
            self._logs.note_document()

    def _show_bar(self, line: LogLine) -> None:
        if self._logs.as_json:  # the list has whole lines only
            super().log([line])
        else:
            self.log([line])

    def log(self, lines: Sequence[LogLine]) -> None:
        if self._logs.as_json:
            before = ",\n" if self._is_list_open else "[\n"
            print(before + ",\n".join(json.dumps(vars(line)) for line in lines), end="", flush=True)
            self._is_list_open = True
        else:
            prefix = f"{label(lines[0], self._with_run)} " if self._is_labelled else ""
            self._logs.line("\n".join(prefix + line.text for line in lines))
