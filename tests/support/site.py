"""The dashboard's pages, run in the test's own process without a browser."""

import runpy
import shutil
from pathlib import Path

import streamlit as st
from streamlit.testing.v1 import AppTest

from dashlab.records.errors import InputError
from dashlab.records.specs import Describe, Record
from tests.support.places import ROOT


class QuickJobsOnly:
    """Notes every job that is asked for, and refuses the slow ones, for which no other job waits."""

    def __init__(self, runner, quick=Describe | Record):
        self.asked, self._runner, self._quick = [], runner, quick

    def submit(self, spec, *arguments, **options):
        self.asked.append(spec)
        if not isinstance(spec, self._quick):
            raise InputError("Not run.")
        return self._runner.submit(spec, *arguments, **options)

    def release(self, job):
        self._runner.release(job)


def open_site(runner, monkeypatch, folder, query=()):
    """AppTest cannot run an `st.App`, so this runs a copy of app.py that calls its function directly."""
    quick = runner if isinstance(runner, QuickJobsOnly) else QuickJobsOnly(runner)
    monkeypatch.setattr("dashlab.ui.session.waiting.runner", lambda: quick)
    shutil.copytree(ROOT / "pages", folder / "pages")
    (folder / "site.py").write_text((ROOT / "app.py").read_text().replace("st.App(main, lifespan=lifespan)", "main()"))
    site = AppTest.from_file(str(folder / "site.py"), default_timeout=120)
    site.query_params.update(query)
    return site.run()


def pages_of(monkeypatch):
    """Each route that app.py gives to Streamlit, with its file."""

    class Listed(Exception):
        pass

    def page(file, *, url_path=None, default=False, **_):
        return "/" if default else f"/{url_path or Path(file).stem}", file

    def navigation(pages, **_):
        raise Listed(dict(pages))

    with monkeypatch.context() as patch:
        patch.setattr(st, "Page", page)
        patch.setattr(st, "navigation", navigation)
        patch.setattr(st, "App", lambda main, **_: main())
        try:
            runpy.run_path(str(ROOT / "app.py"))
        except Listed as listed:
            return listed.args[0]
