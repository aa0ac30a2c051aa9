"""The checks before a run on Vertex AI, against a registry, IAM, Cloud Storage and OAuth on loopback."""

import contextlib
import http.server
import json
import socket
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.servers import Site, free_port

import regraft
from regraft import progress
from regraft.errors import Problems, RegraftError
from regraft.runners import container_images, lookups, vertex_checks
from regraft.runners.lookups import Lookups

ACCOUNT = "runs@other-project.iam.gserviceaccount.com"
KEY = "projects/p/locations/us-central1/keyRings/ring/cryptoKeys/key"
ACCOUNT_PATH = f"/v1/projects/other-project/serviceAccounts/{ACCOUNT}"
ACTING_PATH = f"{ACCOUNT_PATH}:testIamPermissions"
IMAGE_PATH = "/v2/team/regraft/manifests/1.0"
BUCKET_PATH = "/storage/v1/b/runs"
TOKEN = "made-up-token"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers))
        answer = self.server.answers.get(self.path.partition("?")[0], (404, {}))
        status, body, *headers = answer(self.headers) if callable(answer) else answer
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def answering(answers):
    """An answer is a status, JSON and any headers, or a function of the request's headers that gives them."""
    with Site(Handler) as site:
        site.answers, site.seen, site.host = answers, [], site.url.removeprefix("http://")
        yield site


@pytest.fixture
def site(monkeypatch):
    """A project in which all is well."""
    answers = {
        IMAGE_PATH: (200, {}),
        ACCOUNT_PATH: (200, {"email": ACCOUNT}),
        ACTING_PATH: (200, {"permissions": ["iam.serviceAccounts.actAs"]}),
        BUCKET_PATH: (200, {"encryption": {"defaultKmsKeyName": KEY}}),
        f"{BUCKET_PATH}/o": (200, {}),
        "/oauth": (200, {"access_token": TOKEN, "expires_in": 3600}),
    }
    with answering(answers) as site:
        monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM", f"{site.url}/")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", site.url)
        yield site


@pytest.fixture
def checked(site):
    """Returns the problems and the notes."""

    def run(settings=None, **changes):
        cloud = {
            "project": "p",
            "region": "us-central1",
            "bucket": "gs://runs/team",
            "service_account": ACCOUNT,
            "image": f"{site.host}/team/regraft:1.0",
            "endpoint": "http://127.0.0.1:9",
        }
        problems, notes = Problems(), []
        with progress.redirect_events(lambda event: notes.append(event.text)):
            given = regraft.Settings(on="vertex", cloud=cloud | changes, **settings or {})
            vertex_checks.check(given, problems)
        return problems.messages, notes

    return run


@pytest.fixture
def key_file(site, tmp_path, monkeypatch):
    """Credentials whose token comes from the site."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    about = {"type": "service_account", "project_id": "p", "client_email": "me@example.com"}
    path = tmp_path / "key.json"
    path.write_text(json.dumps(about | {"private_key": key.decode(), "token_uri": f"{site.url}/oauth"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    return path


def test_a_sound_project_passes_in_silence_and_the_stand_in_is_asked_nothing(site, checked):
    with answering({}) as vertex:
        assert checked(endpoint=vertex.url, encryption_key=KEY, gpu_image=f"{vertex.host}/a/b:1") == ([], [])
    assert vertex.seen == []
    listing = f"{BUCKET_PATH}/o?prefix=team%2Fregraft%2F&maxResults=1"
    assert {path for path, _ in site.seen} == {IMAGE_PATH, ACCOUNT_PATH, ACTING_PATH, BUCKET_PATH, listing}


def test_every_problem_comes_in_one_message(site, checked, key_file):
    site.answers |= {
        "/oauth": (400, {"error": "invalid_grant"}),
        IMAGE_PATH: (404, {"errors": [{"code": "MANIFEST_UNKNOWN"}]}),
        "/v2/taem/regraft/manifests/latest": (404, {"errors": [{"code": "NAME_UNKNOWN"}]}),
        ACCOUNT_PATH: (200, {"disabled": True}),
        ACTING_PATH: (200, {}),
        f"{BUCKET_PATH}/o": (403, {}),
    }
    problems = Problems()
    problems.messages, notes = checked(
        {"beam": "dataflow"},
        endpoint="https://127.0.0.1:9",
        gpu_image="regraft:1.0-gpu",
        dataflow_image=f"{site.host}/taem/regraft",
        encryption_key=KEY,
        region="europe-west4",
    )
    with pytest.raises(RegraftError) as raised:
        problems.raise_any()
    for part in (
        "no valid credentials of yours (invalid_grant",
        "regraft:1.0, but its registry has no such tag 1.0",
        "gpu_image is regraft:1.0-gpu, which names no registry",
        "taem/regraft, but its registry has no such repository",
        f"gcloud iam service-accounts enable {ACCOUNT}",
        f"You may not act as the service account {ACCOUNT}.",
        "You may not list the files in gs://runs/team",
        "encryption_key is in us-central1, but must be in the run's region, europe-west4",
    ):
        assert part in str(raised.value)
    assert notes == []


@pytest.mark.parametrize(
    ("status", "message"), [(404, f"{ACCOUNT} does not exist"), (403, f"{ACCOUNT}, or it does not exist")]
)
def test_a_missing_account_is_one_problem(site, checked, status, message):
    site.answers |= {ACCOUNT_PATH: (status, {}), ACTING_PATH: (200, {})}
    (problem,), _ = checked()
    assert message in problem


def test_a_missing_key_file_is_a_problem(checked, key_file):
    key_file.unlink()
    (problem,), notes = checked(endpoint="https://127.0.0.1:9")
    assert "gcloud auth application-default login" in problem
    assert notes == []


def test_checks_that_cannot_be_made_share_one_note(site, checked, monkeypatch):
    monkeypatch.setattr(lookups, "TIMEOUT_SECONDS", 1)
    disabled = (403, {"error": {"details": [{"reason": "SERVICE_DISABLED"}]}})
    site.answers |= {ACCOUNT_PATH: disabled, ACTING_PATH: disabled, IMAGE_PATH: (403, {})}
    site.answers |= {f"{BUCKET_PATH}/o": (503, {}), BUCKET_PATH: (200, "a proxy's page")}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        problems, notes = checked(
            {"beam": "dataflow"},
            gpu_image=f"127.0.0.1:{silent.getsockname()[1]}/a/b:1",
            dataflow_image=f"127.0.0.1:{free_port()}/a/b:1",
            encryption_key=KEY,
        )
    assert problems == []
    assert notes == [
        "Not checked: image (no permission to look), gpu_image (no answer), dataflow_image (no answer), "
        "the service account (its API is not enabled), the bucket (HTTP 503), "
        "the bucket's default key (an unexpected answer)."
    ]


def test_a_sign_in_service_that_is_down_stops_nothing(checked, key_file):
    unreachable = {"token_uri": f"http://127.0.0.1:{free_port()}"}
    key_file.write_text(json.dumps(json.loads(key_file.read_text()) | unreachable))
    assert checked(endpoint="https://127.0.0.1:9") == ([], ["Not checked: your credentials (no answer)."])


def test_the_checks_run_at_once(site, checked):
    together = threading.Barrier(3)

    def once_all_have_asked(_):
        together.wait(3)
        return 200, {}

    site.answers |= dict.fromkeys((IMAGE_PATH, ACCOUNT_PATH, f"{BUCKET_PATH}/o"), once_all_have_asked)
    assert checked() == ([], [])


def test_only_what_is_given_and_used_is_checked(site, checked):
    unset = dict.fromkeys(("project", "region", "bucket", "service_account", "image"))
    unused = dict.fromkeys(("gpu_image", "dataflow_image"), f"{site.host}/missing") | {"accelerator": "none"}
    assert checked(**unset, **unused, encryption_key=KEY) == ([], [])
    assert site.seen == []
    training = {"steps": {"fine_tune": {"accelerator": "NVIDIA_L4"}}}
    assert checked({"mode": "features"}, **unused, **training) == ([], [])
    (problem,), _ = checked(**unused, **training)
    assert problem.startswith(f"gpu_image is {site.host}/missing, but its registry has no such image")


@pytest.mark.parametrize("encryption", [{}, {"encryption": {"defaultKmsKeyName": f"{KEY}-old"}}])
def test_another_default_key_stops_the_run(site, checked, encryption):
    site.answers[BUCKET_PATH] = (200, encryption)
    (problem,), notes = checked(encryption_key=KEY)
    assert notes == []
    assert problem.endswith(f"gcloud storage buckets update gs://runs --default-encryption-key={KEY}")


def test_a_machine_that_overrules_a_steps_gpus_is_a_warning(checked):
    problems, (note,) = checked(steps={"fine_tune": {"machine_type": "g2-standard-16", "gpus": 2}})
    assert problems == []
    assert note.startswith("Warning: g2-standard-16 comes with 1 x NVIDIA_L4, so fine_tune gets those.")


def test_a_public_registry_is_asked_with_its_own_token_and_never_with_googles(site, checked, key_file):
    challenge = ("WWW-Authenticate", f'Bearer realm="{site.url}/token",service="s",scope="pull"')
    site.answers["/token"] = (200, {"token": "anyone"})
    site.answers[IMAGE_PATH] = lambda headers: (
        (404, {}) if headers["Authorization"] == "Bearer anyone" else (401, {}, challenge)
    )
    (problem,), notes = checked(endpoint="https://127.0.0.1:9")
    assert "has no such image" in problem
    assert notes == []
    assert {"/oauth", "/token?service=s&scope=pull"} <= {path for path, _ in site.seen}
    assert {headers["Authorization"] for _, headers in site.seen} == {None, "Bearer anyone"}


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://iam.googleapis.com/v1", True),
        ("https://us-central1-docker.pkg.dev/v2", True),
        ("https://gcr.io/v2", True),
        ("http://gcr.io/v2", False),
        ("https://notgcr.io/v2", False),
        ("https://gcr.io.example.com/v2", False),
        ("https://example.com/gcr.io", False),
    ],
)
def test_the_token_is_for_google_over_https_and_a_rehearsal_stays_on_this_machine(url, is_sent):
    assert bool(Lookups(google_headers={"authorization": TOKEN}).headers_for(url)) == is_sent
    assert not Lookups(stand_in="http://127.0.0.1:9").may_ask(url)


@pytest.mark.parametrize(
    ("image", "url"),
    [
        (
            "us-docker.pkg.dev/p/r/regraft:1.0-gpu",
            "https://us-docker.pkg.dev/v2/p/r/regraft/manifests/1.0-gpu",
        ),
        ("example.com:5000/regraft:1@sha256:ab", "https://example.com:5000/v2/regraft/manifests/sha256:ab"),
        ("localhost/regraft", "http://localhost/v2/regraft/manifests/latest"),
    ],
)
def test_an_images_name_is_read_as_docker_reads_it(image, url):
    assert container_images.manifest_url("image", image) == url


@pytest.mark.parametrize("image", ["https://example.com/regraft", "example.com/Regraft", "example.com/a:"])
def test_a_malformed_name_is_refused(image):
    with pytest.raises(RegraftError, match="is not an image's name"):
        container_images.manifest_url("image", image)


def test_an_image_from_docker_hub_is_only_noted(checked, key_file):
    problems, (note,) = checked(endpoint="https://127.0.0.1:9", image="team/regraft:2")
    assert problems == []
    assert "it would come from Docker Hub" in note
