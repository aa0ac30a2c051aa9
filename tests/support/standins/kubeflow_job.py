"""A run on Kubeflow Pipelines: what Argo, the driver and the launcher do with each task."""

import json
import uuid
from pathlib import Path

from support.standins import kubernetes
from support.standins.graph import TaskFailed, is_exit_task, parameter_placeholders
from support.standins.job import Job, executor_input, new_artifacts, step_from
from support.standins.pods import MOUNTS, Pod
from support.standins.service import Refused, check_spec, graphs

MAX_PARAMETER_BYTES = 10_000
_MOUNT_OF = {"gs": "/gcs", "minio": "/minio", "s3": "/s3"}
_OLD_OUTPUTS = "/tmp/kfp_outputs"


class KubeflowJob(Job):
    """`request` is the body of a run or of a recurring run. `configs` has each executor's platform spec."""

    exit_tasks_count = False

    def __init__(self, cluster, request, namespace):
        self.id, self.namespace, self._version = str(uuid.uuid4()), namespace, cluster.version
        sent, runtime = request["pipeline_spec"], request.get("runtime_config", {})
        spec, parameters = sent.get("pipeline_spec", sent), runtime.get("parameters", {})
        check_spec(spec, parameters)
        _check_for_argo(spec, parameters, cluster.version)
        self.configs = kubernetes.executor_configs(sent.get("platform_spec", {}), cluster.version)
        private = f"private-artifacts/{namespace}/" if cluster.multi_user else ""
        self.root = runtime.get("pipeline_root") or f"minio://mlpipeline/{private}v2/artifacts"
        names = {
            "pipeline_job_uuid": self.id,
            "pipeline_job_name": request["display_name"],
            "pipeline_job_resource_name": f"{spec['pipelineInfo']['name']}-{self.id[:5]}",
        }
        super().__init__(cluster, request, spec, parameters, names)

    def order(self, tasks):
        """An exit task is a hook on each task that it waits for, and a task has room for one hook."""
        exits = sorted(name for name, task in tasks.items() if is_exit_task(task))
        hooks = {upstream: name for name in exits for upstream in tasks[name].get("dependentTasks", [])}
        for name, after in super().order(tasks):
            if name not in exits:
                yield name, after
                if name in hooks:
                    yield hooks[name], [name]

    def exit_task_runs(self, upstream_ran):
        return upstream_ran

    def constant(self, text, values):
        """The driver knows a placeholder only as a whole value. Parameters are left to the launcher."""
        known = {f"{{{{$.{name}}}}}": value for name, value in self.placeholders.items()}
        return known.get(text, text) if self._version >= (2, 5) else text

    def final_status(self, producer, error):
        if self._version < (2, 14):
            raise TaskFailed("The driver does not implement a task's final status.")
        # The state is ML Metadata's, which has no SUCCEEDED.
        return super().final_status(producer, None) | {"state": "FAILED" if error else "COMPLETE"}

    def cache_key(self, task):
        """Variables and secrets are not in it, though the newest source adds the variables."""
        return task.spec["cachingOptions"].get("cacheKey") or [
            self.namespace,
            task.parameters,
            {name: artifact["name"] for name, artifact in task.artifacts.items()},
            task.component.get("outputDefinitions"),
            [task.container.get(part) for part in ("image", "command", "args")],
            sorted(kubernetes.claims(self._config(task)).values()),
        ]

    def retries(self, task, exit_code):
        """To Argo an exit code is a failure, and a lost pod an error. It retries one kind, unless told."""
        stock = "POLICY_ON_ERROR" if self._version >= (2, 17) else "POLICY_ON_FAILURE"
        policy = task.spec.get("retryPolicy", {}).get("policy", stock)
        kind = "POLICY_ON_ERROR" if exit_code is None else "POLICY_ON_FAILURE"
        applies = self._version >= (2, 5) and policy in (kind, "POLICY_ALWAYS")
        return super().retries(task, exit_code) if applies else 0

    def output_folder(self, task):
        parts = self.root.rstrip("/"), self.spec["pipelineInfo"]["name"], self.id, task.name, uuid.uuid4()
        return "/".join(map(str, parts))

    def attempt(self, task, folder, scratch):
        outputs, stores = new_artifacts(task, folder), self.service.stores
        output_file = f"{_path(folder) if self._version >= (2, 15) else _OLD_OUTPUTS}/output_metadata.json"
        pod = self._pod(task, outputs, output_file, scratch)

        def here(path):
            return Path(pod.on_this_machine(path))

        for artifact in task.artifacts.values():
            if path := _path(artifact["uri"]):
                stores.download(artifact["uri"], here(path))
        for artifact in outputs.values():
            here(_path(artifact["uri"])).parent.mkdir(parents=True, exist_ok=True)
        # The launcher runs as the step's user, so the step may write wherever the launcher has.
        for made in scratch.rglob("*"):
            made.chmod(0o777 if made.is_dir() else 0o666)
        self.launch(task, pod)
        step = step_from(task, outputs, here(output_file).read_bytes() if here(output_file).exists() else b"")
        for artifact in step.artifacts.values():
            if path := _path(artifact["uri"]):
                stores.upload(here(path), artifact["uri"])
        return step

    def _config(self, task):
        return self.configs.get(task.component["executorLabel"], {})

    def _pod(self, task, outputs, output_file, scratch):
        def empty_folder(path):
            (folder := scratch / path.strip("/").replace("/", "-")).mkdir()
            return folder

        cluster, config = self.service, self._config(task)
        kubernetes.schedule(task, config, cluster.nodes)
        env = {"KFP_POD_NAME": f"{task.name}-{uuid.uuid4().hex[:10]}", "KFP_POD_UID": str(uuid.uuid4())}
        for variable in task.container.get("env", []):
            env[variable["name"]] = kubernetes.expanded(variable.get("value", ""), env)
        env |= kubernetes.secret_variables(task, config, cluster.secrets)
        mounts = {path: empty_folder(path) for path in (*MOUNTS, _OLD_OUTPUTS)}
        mounts |= kubernetes.mounts(task, config, cluster.volumes, empty_folder)

        parameters = {name: value for name, value in task.parameters.items() if value is not None}
        given = _as_go_writes(executor_input(parameters, task.artifacts, outputs, output_file))
        # The driver puts it on the launcher's command line, which Kubernetes expands.
        serialised = kubernetes.expanded(json.dumps(given, ensure_ascii=False), env)
        known = parameter_placeholders(json.loads(serialised)["inputs"]["parameterValues"])
        for side, artifacts in (("inputs", task.artifacts), ("outputs", outputs)):
            for name, artifact in artifacts.items():
                known[f"{side}.artifacts['{name}'].uri"] = artifact["uri"]
                known[f"{side}.artifacts['{name}'].path"] = _path(artifact["uri"])

        def filled(text):
            # The JSON goes in first, so a placeholder inside it gets a value that nothing has escaped.
            text = kubernetes.expanded(text, env).replace("{{$}}", serialised)
            for name, value in known.items():
                text = text.replace(f"{{{{$.{name}}}}}", value)
            return text

        command, args = (
            [filled(text) for text in task.container.get(part, [])] for part in ("command", "args")
        )
        return Pod(task.container["image"], command, args, env, mounts, hosts=cluster.hosts)

    def task_details(self):
        """Argo's nodes, which is all that the API tells. A child's name matches nothing else in them."""
        details = []

        def add(name, state):
            detail = {"run_id": self.id, "task_id": str(uuid.uuid5(uuid.UUID(self.id), str(len(details))))}
            details.append(detail | {"display_name": name, "state": state.upper()})

        tasks = {name: task for graph in graphs(self.spec) for name, task in graph.items()}
        add("root-driver", "succeeded")
        add("root", self.state)
        for name, state in list(self.states.items()):
            add(f"{name}-driver", "succeeded")
            add(name, state)
            if (
                state != "skipped"
                and "dag" not in self.spec["components"][tasks[name]["componentRef"]["name"]]
            ):
                details[-1]["child_tasks"] = [{"pod_name": f"{self.id[:8]}-{len(details)}"}]
                add("executor", "skipped" if name in self.cached else state)
                for number, code in enumerate(self.exit_codes(name) if "retryPolicy" in tasks[name] else ()):
                    add(f"executor({number})", "succeeded" if code == 0 else "failed")
        return details


def _check_for_argo(spec, parameters, version):
    if len(json.dumps(parameters, separators=(",", ":"))) > MAX_PARAMETER_BYTES:
        raise Refused(400, f"The parameters are over the limit of {MAX_PARAMETER_BYTES} bytes.")
    for tasks in graphs(spec):
        for name, task in tasks.items():
            if "policy" in task.get("retryPolicy", {}) and version < (2, 18):
                raise Refused(400, 'The pipeline spec is invalid: unknown field "policy"')
            hooks = [upstream for upstream in task.get("dependentTasks", []) if is_exit_task(tasks[upstream])]
            if hooks and not is_exit_task(task):
                raise Refused(400, f"{name} depends on {hooks[0]}, which is a hook and no task.")


def _path(uri):
    """Where the launcher keeps an artifact in the pod, or "" if it does not copy that kind."""
    scheme, _, rest = uri.partition("://")
    return f"{_MOUNT_OF[scheme]}/{rest}" if scheme in _MOUNT_OF else ""


def _as_go_writes(value):
    """Go writes a whole number without a fraction, whatever type it was declared with."""
    if isinstance(value, dict):
        return {key: _as_go_writes(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_as_go_writes(inner) for inner in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
