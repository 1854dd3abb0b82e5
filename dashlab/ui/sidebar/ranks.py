"""Chooses one rank of a folder. At first it is the one that failed or stands out."""

from pathlib import Path

import streamlit as st

from dashlab.formats.rank_files import rank_files
from dashlab.records.diffs.ranks import CompareRanks, RankReport
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.lasting import lasting
from dashlab.ui.session.own_files import content_key
from dashlab.ui.session.waiting import wait_for

RANKS = "rank_report"


def rank_controls(folder: str) -> OwnFile | None:
    task = CompareRanks(rank_files(Path(folder)))
    if not (report := wait_for("ranks", task)):
        return None
    st.session_state[RANKS] = report
    ranks = {rank.file: rank for rank in report.ranks}
    file = st.selectbox(
        "Rank",
        list(ranks),
        index=list(ranks).index(report.chosen.file),
        format_func=lambda file: ranks[file].name + (", out of memory" if ranks[file].fails else ""),
        **lasting(f"{content_key(task.path_of(report.chosen))}:rank"),
    )
    return OwnFile(task.path_of(ranks[file]), file)


def chosen_ranks() -> RankReport | None:
    """If the sidebar has a folder open."""
    report: RankReport | None = st.session_state.get(RANKS)
    return report
