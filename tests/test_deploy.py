"""The manifests in deploy/. With CIRCLEVAL_KUBERAY at a clone of KubeRay, they are held against its schemas."""

import os
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from pipeline.execution.ray_setup import NEWEST_RAY
from tests.support.running import ROOT

CLUSTER, JOB = (yaml.safe_load((ROOT / f"deploy/{name}.yaml").read_text()) for name in ("raycluster", "rayjob"))
KUBERAY = os.environ.get("CIRCLEVAL_KUBERAY")


def test_both_clusters_have_a_token_and_the_ray_of_the_image():
    [version] = re.findall(r"ray\[default\]==([\d.]+)", (ROOT / "deploy/Dockerfile").read_text())
    assert version.startswith("{}.{}.".format(*NEWEST_RAY))
    assert (CLUSTER["spec"]["rayVersion"], CLUSTER["spec"]["authOptions"]) == (version, {"mode": "token"})
    assert JOB["spec"]["rayClusterSpec"] == CLUSTER["spec"]


def closed(schema):
    """Kubernetes drops a field that the schema lacks, where JSON Schema would let it pass."""
    if not isinstance(schema, dict):
        return schema
    is_object = schema.get("type") == "object" and "properties" in schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if is_object else {}
    )


@pytest.mark.skipif(not KUBERAY, reason="CIRCLEVAL_KUBERAY does not name a clone of KubeRay")
@pytest.mark.parametrize("manifest", [CLUSTER, JOB], ids=["cluster", "job"])
def test_a_manifest_fits_kuberays_schema_and_a_misspelled_one_does_not(manifest):
    file = Path(KUBERAY, f"ray-operator/config/crd/bases/ray.io_{manifest['kind'].lower()}s.yaml")
    definition = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
    [schema] = [
        closed(version["schema"]["openAPIV3Schema"])
        for version in definition["versions"]
        if f"{definition['group']}/{version['name']}" == manifest["apiVersion"]
    ]
    jsonschema.Draft4Validator(schema).validate(manifest)
    with pytest.raises(jsonschema.ValidationError, match="envfrom"):
        jsonschema.Draft4Validator(schema).validate(yaml.safe_load(yaml.dump(manifest).replace("envFrom", "envfrom")))
