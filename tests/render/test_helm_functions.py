"""Which charts get only one run of Helm."""

import subprocess

import pytest

from gitsync.render.helm.archives import pack
from gitsync.render.helm.charts import Chart
from gitsync.render.helm.functions import is_self_contained
from gitsync.render.helm.program import HelmRun
from tests.support.charts import chart
from tests.support.processes import need

MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: %s\n"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("now: {{ .Values.now | default $.Values.lookup | quote }}", True),
        ('{{/* randAlpha, it\'s }} */}}{{ print "now" `uuidv4` }}', True),
        ('{{ include (print $.Template.BasePath "/a.yaml") . | sha256sum }}', True),
        ("{{- with .Values.a }}{{ toYaml . | nindent 2 -}}{{ end }}", True),
        ("{{ randAlphaNum 9 }}", False),
        ("{{-\r\n(now).Unix }}", False),
        ('{{ print "}}" uuidv4 }}', False),
        ("{{ print `}}` '\"' (uuidv4) }}", False),
        ("{{ $a:=uuidv4 }}", False),
        ("{{ .Values.a|shuffle }}", False),
        ("{{ keys .Values }}", False),
        ("{{ tpl .Values.a . }}", False),
        ("{{ aFunctionOfALaterHelm }}", False),
        ('{{ lookup "v1" "Secret" "" "" }}', False),
        ('{{ index . "Capabilities" }}', False),
        ("{{ toJson $ | sha256sum }}", False),
        ("{{ $all := toYaml $ }}", False),
        ('{{- define "all" -}}{{- . | toJson -}}{{- end -}}', False),
        ("{{ with $ }}{{ toYaml . }}{{ end }}", False),
        ("{{ with .Values.a }}{{ else }}{{ toYaml . }}{{ end }}", False),
        ("{{ range .Values.a }}{{ end }}{{ toYaml . }}", False),
        ("{{ range .Values.a }}{{ if .b }}{{ else }}{{ toYaml . }}{{ end }}{{ end }}", True),
        ('{{ include "a" . | fromYaml | toJson }}', True),
        ("{{ . }}", False),
        ("{{ .YAML }}", False),
        ("{{ toYaml .Subcharts }}", False),
        ("{{ toYaml (.) }}", False),
        ('{{ printf "%v" $ }}', False),
        ("{{ index . .Values.key }}", False),
        ('{{ dig (print "Capa" "bilities") "KubeVersion" "" . }}', False),
        ('{{ omit . "Values" | toJson }}', False),
        ("{{ range $key, $value := $ }}{{ $value }}{{ end }}", False),
        ("{{ $a := . }}{{ $b := $a }}{{ toYaml $b }}", False),
        ("{{ range .Values.a }}{{ toYaml $b }}{{ $b = $ }}{{ end }}", False),
        ("{{ with $a := default . .Values.a }}{{ toYaml . }}{{ end }}", False),
        ("{{ with .Values.a }}{{ else with $ }}{{ toYaml . }}{{ end }}", False),
        ('{{ with .Values.a }}{{ block "a" $ }}{{ toYaml . }}{{ end }}{{ end }}', False),
        ('{{ define "a" }}{{ toYaml .top }}{{ end }}{{ include "a" (dict "top" .) }}', False),
        ('{{ toYaml (dict "top" .).top }}', False),
        ('{{ $ | dict "top" | toYaml }}', False),
        ('{{ include "a" (dict .Values.key .) }}', False),
        ('{{ $_ := set .Values "top" . }}', False),
        ('{{ $_ := merge .Values.a (dict "top" $) }}', False),
        ('{{ include "a" (list . 1) }}', False),
        ('{{ template "a" . }}{{ . | include "a" }}{{ (dict "top" .).top.Values.a }}', True),
        ("{{- $top := . -}}{{ range .Values.a }}{{ $top.Release.Name }}{{ . }}{{ end }}", True),
        (
            '{{ define "a" }}{{ if and .top (hasKey . "n") }}{{ .n }}{{ include "b" .top }}'
            '{{ end }}{{ end }}{{ include "a" (dict "top" $ "n" -1) | nindent 2 }}',
            True,
        ),
        ("{{}}{{ end }}{{ ) }}{{ ( }}{{ else }}{{-}}", True),  # Helm reports these.
    ],
)
def test_in_a_chart_and_in_its_dependencies(template, expected):
    own = {"Chart.yaml": b"name: a", "templates/_a.tpl": template.encode()}
    folder = {f"charts/a/{path}": content for path, content in own.items()}
    for files in (own, folder, {"charts/a.tgz": pack({"charts/b.tgz": pack(own)})}):
        assert is_self_contained(Chart(files, "a", None)) is expected


def test_the_context_is_followed_from_one_file_to_another():
    files = {"templates/_a.tpl": b'{{ define "a" }}{{ toYaml .top }}{{ end }}'}
    assert is_self_contained(Chart(files, "a", None))
    files["templates/a.yaml"] = b'{{ include "a" (dict "top" .) }}'
    assert not is_self_contained(Chart(files, "a", None))


def test_what_helm_create_writes_is_self_contained(tmp_path):
    need("helm")
    subprocess.run(["helm", "create", "web"], cwd=tmp_path, check=True, capture_output=True)
    paths = (path for path in (tmp_path / "web").rglob("*") if path.is_file())
    files = {str(path.relative_to(tmp_path / "web")): path.read_bytes() for path in paths}
    assert is_self_contained(Chart(files, "web", None))


@pytest.mark.parametrize("key", [b"kubeVersion", b"kubeversion"])
def test_a_required_kubernetes_version_is_asked_of_the_cluster(key):
    assert not is_self_contained(Chart({"Chart.yaml": key + b": '>=1.30'"}, "a", None))


@pytest.mark.parametrize(("value", "runs"), [("upper .Chart.Name", 1), ("randAlpha 9", 3)])
async def test_how_often_helm_runs(render, monkeypatch, value, runs):
    need("helm")
    original, calls = HelmRun.resources, []

    async def counted(*arguments, **options):
        calls.append(arguments)
        return await original(*arguments, **options)

    monkeypatch.setattr(HelmRun, "resources", counted)
    [made] = await render(chart(templates={"a.yaml": MAP % f"{{{{ {value} }}}}"}, folder="app"))
    assert made.body["data"]["a"].isalpha() and len(calls) == runs
