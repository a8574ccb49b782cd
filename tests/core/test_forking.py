import sys

from warmfs.core.process import forking


class Subject:
    def after_fork(self):
        pass


def test_a_dropped_subject_is_forgotten_without_running_code_that_would_swallow_a_signal():
    subject, called = Subject(), []
    key = id(subject)
    forking.watch(subject)
    assert subject in forking.subjects()

    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        del subject
    finally:
        sys.setprofile(None)

    assert called == []
    assert key not in forking._watched
