"""Runs Helm on the chart."""

import json
import os
import subprocess
import tempfile

import yaml

from tests.deploy.tools import CHECKOUT, tool
from towline import Object

CHART = CHECKOUT / "deploy/helm/towline"


class Refused(Exception):
    """Helm's error."""


def helm(*args, values=None):
    argv = [tool("helm"), *args, *(["--values=-"] if values else [])]
    with tempfile.TemporaryDirectory() as home:
        env = {"KUBECONFIG": os.devnull, "HOME": home}
        done = subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True, env=env)
    if done.returncode:
        raise Refused(done.stderr + done.stdout)
    return done.stdout


def render(values, namespace="home"):
    """The objects of a release named `towline`."""
    text = helm("template", "towline", CHART, "--namespace", namespace, values=values)
    return [Object(each) for each in yaml.load_all(text, yaml.CSafeLoader) if each]
