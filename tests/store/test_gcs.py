"""gs:// directories, through the real clients, against a Cloud Storage emulator on 127.0.0.1."""

import gzip
import hashlib
import itertools
import json
import urllib.parse
import urllib.request

import pytest
from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects

from collab_nmt.data.sources import synthetic
from tests.support import runs, subprocesses
from tests.support.http_server import find_free_port, serve_files


class Bucket:
    def __init__(self, url, tmp_path):
        self.url = url
        # No client may look for credentials or for a metadata server.
        self.environment = {
            "STORAGE_EMULATOR_HOST": url,
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "none.json"),
            "GCE_METADATA_HOST": url.removeprefix("http://"),
            "GCE_METADATA_IP": url.removeprefix("http://"),
            "GCE_METADATA_ROOT": url.removeprefix("http://"),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "TENSORSTORE_GCS_HTTP_URL": url,
            "TENSORSTORE_GCS_BACKEND": "gcs",
        }

    def send_request(self, path, **options):
        request = urllib.request.Request(self.url + path, **options)
        with urllib.request.urlopen(request) as response:
            return response.read()

    def read_object(self, name):
        quoted = urllib.parse.quote(name, safe="")
        return self.send_request(f"/storage/v1/b/bucket/o/{quoted}?alt=media")

    def list_objects(self):
        return [x["name"] for x in json.loads(self.send_request("/storage/v1/b/bucket/o"))["items"]]


def move_object(request, response, storage):
    """The service's `objects.move`, which the emulator lacks."""
    request.params["dest_bucket_name"] = request.params["bucket_name"]
    objects.copy(request, response, storage)
    objects.delete(request, response, storage)


def get_object(request, response, storage):
    """The service names an object's generation in a header, and TensorStore needs that."""
    objects.get(request, response, storage)
    if response.status < 300:
        metadata = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = metadata["generation"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    path = r"/storage/v1/b/(?P<bucket_name>\w+)/o/(?P<object_id>[^/]+)"
    extra_handlers = [
        (path + "/moveTo/o/(?P<dest_object_id>.+)", {"POST": move_object}),
        (path, {"GET": get_object, "DELETE": objects.delete}),
    ]
    monkeypatch.setattr(server, "HANDLERS", (*extra_handlers, *server.HANDLERS))
    port = find_free_port()
    with server.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        yield Bucket(f"http://127.0.0.1:{port}", tmp_path)


@pytest.mark.slow
def test_data_cache_and_run_in_a_bucket_are_usable_from_new_hosts(bucket, tmp_path):
    host_indices = itertools.count()

    def run_on_new_host(*arguments, process_count=1):
        """Runs a command with an empty local cache."""
        cache = {"XDG_CACHE_HOME": str(tmp_path / f"host{next(host_indices)}")}
        commands = [arguments] * process_count
        return subprocesses.run_commands(*commands, environment=bucket.environment | cache)[0]

    rows = [("de", "en"), *synthetic.generate_pairs("valid", "de", "en")]
    corpus = gzip.compress("".join(f"{de}\t{en}\n" for de, en in rows).encode())
    flags = runs.make_flags({"data.train": "a.tsv", "data.valid": "", "train.keep_best": 1})[1:]
    flags += ["--config.data.dir=gs://bucket/data", "--config.data.cache=gs://bucket/cache"]
    flags += [f"--config={tmp_path}/recipe.py"]
    with serve_files({"a.tsv.gz": corpus}) as site:
        download = f"{site.base_url}/a.tsv.gz", hashlib.sha256(corpus).hexdigest()
        (tmp_path / "recipe.py").write_text(
            "from dataclasses import replace\n"
            "from collab_nmt.config import Download, recipes\n"
            "def get_config():\n"
            "    demo = recipes.load_recipe('demo')\n"
            f"    return replace(demo, data=replace(demo.data, downloads=(Download{download},)))\n"
        )
        run_on_new_host("prepare", *flags, "--workdir=gs://bucket/other")
    assert bucket.read_object("data/a.tsv.gz") == corpus

    flags += ["--workdir=gs://bucket/run", "--config.data.test="]
    assert "Reusing the prepared data in gs://" in run_on_new_host(*flags, process_count=2).log
    metrics = [json.loads(line) for line in bucket.read_object("run/metrics.jsonl").splitlines()]
    assert [row["step"] for row in metrics if "loss" in row] == list(range(1, 21))
    assert any(name.startswith("run/tensorboard/events") for name in bucket.list_objects())
    assert not any(name.startswith("run/checkpoints/4/") for name in bucket.list_objects())

    # An incomplete checkpoint, as after a preemption during a save.
    bucket.send_request("/bucket/run/checkpoints/24/params/_METADATA", data=b"cut", method="PUT")
    flags[flags.index("--config.train.steps=20")] = "--config.train.steps=24"
    assert "Resuming from step 20" in run_on_new_host(*flags).log
    assert json.loads(bucket.read_object("run/results.json"))["step"] == 24

    run_on_new_host("export", "--workdir=gs://bucket/run", "--output=gs://bucket/model")
    run_on_new_host(
        "distill",
        "--workdir=gs://bucket/model",
        "--output=gs://bucket/kd",
        "--input=gs://bucket/run/data/valid.de",
    )
    source_count = bucket.read_object("run/data/valid.de").count(b"\n")
    assert bucket.read_object("kd.en").count(b"\n") == source_count > 0
