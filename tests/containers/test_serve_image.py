import contextlib
import shutil
import time

import docker
import requests
from support.pictures import COLOURS, RED_HEIC, speckled
from support.release_files import command
from support.servers import free_port


def test_it_is_a_fifth_of_the_full_image(engine, image, serve_image):
    light, full = (engine.images.get(name).attrs["Size"] for name in (serve_image, image))
    assert light <= full / 5


def test_it_serves_an_export_where_kserve_mounts_it(engine, serve_image, colour_model, tmp_path):
    command("export", colour_model, "--out", tmp_path / "exported")
    shutil.copytree(tmp_path / "exported", tmp_path / "mounted", copy_function=shutil.copyfile)
    (tmp_path / "mounted").chmod(0o755)
    mount = docker.types.Mount("/mnt/models", str(tmp_path / "mounted"), "bind", read_only=True)
    variables = {"AIP_HTTP_PORT": (port := free_port())}
    arguments = ["regraft", "serve", "--log", "/home/regraft/log"]
    container = engine.containers.run(
        serve_image, arguments, environment=variables, mounts=[mount], network_mode="host", detach=True
    )
    try:
        while container.status in ("created", "running"):
            with contextlib.suppress(requests.ConnectionError):
                requests.get(f"http://127.0.0.1:{port}/v2/health/ready")
                break
            time.sleep(0.2)
            container.reload()
        assert container.status != "exited", container.logs().decode()
        files = [("file", speckled(0, COLOURS["green"])), ("file", RED_HEIC)]
        answer = requests.post(f"http://127.0.0.1:{port}/predict", files=files).json()
        assert [row["label"] for row in answer["predictions"]] == ["green", "red"]
        assert container.exec_run(["id", "-u"]).output == b"1000\n"
        clients = "import regraft.storage.gcs, regraft.storage.s3 as s3; s3.client()"
        keys = {
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        assert container.exec_run(["python", "-c", clients], environment=keys) == (0, b"")
    finally:
        container.remove(force=True)
