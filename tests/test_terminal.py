from types import SimpleNamespace

import pytest

from concept_select import terminal


@pytest.mark.parametrize("seconds", [20, 45, 200])
def test_a_log_gets_the_time_left_however_slow_the_updates(seconds, monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.Bar("Reading", 4) as bar:
        for _ in range(3):
            clock.now += seconds
            bar.advance(1, "")
    assert f"Reading: 75%, 0:{seconds // 60:02}:{seconds % 60:02} left" in capsys.readouterr().err
