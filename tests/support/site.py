"""The dashboard's pages, run in the test's own process without a browser."""

import re
import runpy
import shutil
from pathlib import Path

import streamlit as st
from streamlit.testing.v1 import AppTest

from dashlab.records.errors import InputError
from dashlab.records.specs import Describe, Record
from tests.support.places import ROOT

BLANK = "blank"  # a page that only tests have: the whole sidebar, beside nothing that starts a job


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

    def forget(self, folder):
        self._runner.forget(folder)


def open_site(runner, monkeypatch, folder, query=(), page=None):
    """AppTest cannot run an `st.App`, so this runs a copy of app.py that calls its function directly."""
    quick = runner if isinstance(runner, QuickJobsOnly) else QuickJobsOnly(runner)
    monkeypatch.setattr("dashlab.ui.session.waiting.runner", lambda: quick)
    monkeypatch.setattr("dashlab.ui.session.uploads.runner", lambda: quick)
    shutil.copytree(ROOT / "pages", folder / "pages", dirs_exist_ok=True)
    source = re.sub(r"st\.App\(.*", "main()", (ROOT / "app.py").read_text())
    (folder / "pages" / f"{BLANK}.py").touch()
    (script := folder / "site.py").write_text(source.replace("st.Page(", f'st.Page("pages/{BLANK}.py"), st.Page(', 1))
    site = AppTest.from_file(str(script), default_timeout=120)
    site.query_params.update(query)
    if page:  # Streamlit would run it alone, without the script beside pages/
        monkeypatch.setattr("streamlit.runtime.pages_manager.PagesManager.is_pages_directory_enabled", False)
        assert f"/{page}" in pages_of(monkeypatch) or page in ("overview", BLANK)
        (folder / "pages" / f"{page}.py").touch()  # before its first run, AppTest finds a route by a file's name
        site.switch_page(f"pages/{page}.py")
    return site.run()


def control(site, label):
    kinds = ("selectbox", "text_input", "text_area", "number_input", "toggle", "button", "button_group")
    (found,) = [each for kind in kinds for each in site.get(kind) if each.label == label]
    return found


def type_text(site, widget, text):
    """AppTest itself lets a selectbox take only the options that it lists."""
    if widget.type == "selectbox":
        widget.options.append(str(widget.format_func(text)))
    widget.set_value(text)
    return site.run()


def upload(site, name, content):
    site.file_uploader[0].set_value((name, content, "application/octet-stream"))
    return site.run()


def said(site):
    """All of the page's sentences, as they are read."""
    kinds = ("markdown", "caption", "info", "warning", "error", "success")
    return "\n".join(each.value for kind in kinds for each in site.get(kind)).replace("\\", "")


def pages_of(monkeypatch):
    """Each route that app.py gives to Streamlit, with its file."""

    class Listed(Exception):
        pass

    def page(file, *, url_path=None, default=False, **_):
        return "/" if default else f"/{url_path or Path(file).stem}", file

    def navigation(pages, **_):
        raise Listed(dict(page for group in pages.values() for page in group))

    with monkeypatch.context() as patch:
        patch.setattr(st, "Page", page)
        patch.setattr(st, "navigation", navigation)
        patch.setattr(st, "App", lambda main, **_: main())
        try:
            runpy.run_path(str(ROOT / "app.py"))
        except Listed as listed:
            return listed.args[0]
