"""A well-known model and its head are chosen on the pages."""

from dashlab.records.specs import Describe
from tests.support.site import QuickJobsOnly, control, open_site


def test_a_well_known_model_is_picked_and_given_another_head(runner, monkeypatch, tmp_path):
    site = open_site(QuickJobsOnly(runner, Describe), monkeypatch, tmp_path, page="models")
    control(site, "Add your own model").set_value("Hugging Face").run()
    control(site, "Or one that needs no network").set_value("bert-base").run()
    assert (control(site, "Class").value, site.session_state.spec.setup.class_name) == ("BertForMaskedLM", "")
    control(site, "Class").set_value("BertForSequenceClassification").run()
    control(site, "num_labels").set_value(5).run()
    spec = site.session_state.spec
    assert (spec.setup.class_name, spec.options) == ("BertForSequenceClassification", {"num_labels": "5"})
