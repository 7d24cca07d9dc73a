"""The scanner's process. It answers scans on stdin and stdout, and surveys on a socket, until the server has gone."""

import os
import select
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

from tools.scanner.indexes import Indexes
from tools.scanner.protocol import MessagePipe, ScanLimits, ScanQuestion, ScanRequest, SurveyRequest
from tools.scanner.surveyor import ContentSearch, Surveyor
from tools.scanner.watcher import Watcher

SLICE_SECONDS = 0.02
MEMORY = "searched"
"""In this file of the data folder, the search for secrets remembers the folders that have none."""

_scanning = threading.Event()


def main(survey_socket: int | None) -> None:
    watcher = Watcher()
    if survey_socket is not None:
        surveys = MessagePipe(os.fdopen(survey_socket, "rb"), os.fdopen(survey_socket, "wb", closefd=False))
        threading.Thread(target=_serve, args=(_answer_surveys, surveys, watcher)).start()
    _serve(_answer_scans, MessagePipe(sys.stdin.buffer, sys.stdout.buffer), watcher)


def _serve(answer: Callable[[MessagePipe, Watcher], None], channel: MessagePipe, watcher: Watcher) -> None:
    """End the whole process when either channel ends. An ordinary exit would try the pipes again, and complain."""
    try:
        answer(channel, watcher)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _answer_scans(channel: MessagePipe, watcher: Watcher) -> None:
    def ask(question: ScanQuestion, paths: list[str]) -> dict[str, str]:
        """Ask the server which paths are protected, so that only one piece of code decides that."""
        channel.send({"question": question, "paths": paths})
        return dict(channel.receive())

    indexes = Indexes(watcher, ask)
    while True:
        *fields, limits = channel.receive()
        _scanning.set()
        result = indexes.scan(ScanRequest._make([*fields, ScanLimits(*limits)]))
        _scanning.clear()
        channel.send({"result": result})


def _answer_surveys(channel: MessagePipe, watcher: Watcher) -> None:
    request = SurveyRequest._make(channel.receive())
    contents = ContentSearch(Path(request.data_folder, MEMORY))
    surveyor = Surveyor(request.patterns, watcher, contents)
    while True:
        if surveyor.patterns != request.patterns:
            surveyor.close()
            surveyor = Surveyor(request.patterns, watcher, contents)
        channel.send(vars(surveyor.survey(request)))
        _read_until_asked(contents, channel)
        request = SurveyRequest._make(channel.receive())


def _read_until_asked(contents: ContentSearch, channel: MessagePipe) -> None:
    """Go on reading the files that may hold a secret, but give way to a scan, for which a command waits."""
    asked = select.poll()
    asked.register(channel.incoming, select.POLLIN)
    while contents.has_work() and not asked.poll(0):
        if _scanning.is_set():
            asked.poll(SLICE_SECONDS * 1000)
        else:
            contents.read(SLICE_SECONDS)
