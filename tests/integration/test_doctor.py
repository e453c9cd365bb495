"""The findings of `doctor`, and that applying its advice resolves them."""

import re
import shlex

import pytest

import lmir_es

THAI_DOCUMENTS = {"a": "ฉันชอบกินข้าวผัดมาก", "b": "วันนี้อากาศดีมากเลยครับ"}
TEXT = {"type": "text"}


def get_verdicts(diagnosis):
    return {finding.subject: finding.verdict for finding in diagnosis.findings}


def apply_advice(sandbox, advice, *options):
    """Run the command in `advice`, and return the diagnosis of the index that it creates."""
    name = sandbox.generate_name()
    command = re.search("`lmir-es (.*?)`", advice)[1].replace("NEW", name)
    sandbox.run_cli(*shlex.split(command), *options)
    return lmir_es.doctor(sandbox.cluster.index(name))


def test_doctor_reports_unsegmented_text_on_native_and_plain_indices(default_sandbox):
    plain_name = default_sandbox.create_plain_index(
        {"body": TEXT}, {i: {"body": text} for i, text in THAI_DOCUMENTS.items()}
    )
    for index in (
        default_sandbox.create_index(THAI_DOCUMENTS, language="default"),
        default_sandbox.cluster.index(plain_name),
    ):
        diagnosis = lmir_es.doctor(index)
        assert get_verdicts(diagnosis)["Words"] == "no"
        assert "--language thai" in diagnosis.advice
        assert (
            apply_advice(default_sandbox, diagnosis.advice, "--language=thai").advice
            == "Nothing to change."
        )


@pytest.mark.needs_module("lang-painless")
def test_doctor_checks_all_text_fields_unless_one_is_given(default_sandbox):
    document = {"name": "oak table", "the body": "made of solid wood"}
    name = default_sandbox.create_plain_index(dict.fromkeys(document, TEXT), {"a": document})
    diagnosis = lmir_es.doctor(default_sandbox.cluster.index(name))
    assert "'name', 'the body'" in diagnosis.findings[0].detail
    assert get_verdicts(diagnosis)["Proven top k"] == "yes"
    assert set(get_verdicts(apply_advice(default_sandbox, diagnosis.advice)).values()) == {"yes"}
    assert (
        "body" not in lmir_es.doctor(default_sandbox.cluster.index(name, "name")).findings[0].detail
    )


def test_doctor_advises_upgrade_of_older_index_format(default_sandbox):
    """Only `_meta` says format 1 here; test_upgrading.py uses real format 1 indices."""
    index = default_sandbox.create_index({"a": "tea"}, language="default")
    meta = {"lmir_es": {"format": 1, "language": "default"}}
    default_sandbox.request_json("PUT", f"{index.name}/_mapping", {"_meta": meta})
    diagnosis = lmir_es.doctor(index)
    assert get_verdicts(diagnosis)["Index format"] == "partly"
    assert f"`lmir-es index upgrade {index.name}`" in diagnosis.advice
    assert "C++" in diagnosis.advice


def test_doctor_reports_orphan_index_of_interrupted_rebuild(default_sandbox):
    index = default_sandbox.create_index({"a": "tea"})
    orphan_name = f"{index.name}-20250101-120000-abcd"
    body = {"settings": {"hidden": True}, "aliases": {f"{orphan_name}-unfinished": {}}}
    default_sandbox.request_json("PUT", orphan_name, body)
    assert orphan_name in next(
        f.detail for f in lmir_es.doctor(index).findings if f.subject == "Disk"
    )


@pytest.mark.needs_module("lang-painless")
def test_doctor_advises_no_change_for_empty_index(default_sandbox):
    index = default_sandbox.cluster.create_index(default_sandbox.generate_name(), language="plain")
    assert lmir_es.doctor(index).advice == "Nothing to change."
