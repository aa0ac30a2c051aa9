"""Stand-ins for Kubeflow Pipelines and Vertex AI that execute the YAML that they are sent.

They follow Kubeflow's source and Vertex AI's documents, and import nothing of Regraft's.

    with Kubeflow(version="2.14.3", steps=Subprocesses()) as cluster:
        cluster.faults["preprocess"] = [kill()]
        ...  # submit to cluster.url, and wait
        assert cluster.finish().exit_codes("preprocess") == [137, 0]
"""

from support.standins.containers import Containers
from support.standins.in_process import InProcess
from support.standins.kubeflow import Kubeflow
from support.standins.kubernetes import Node
from support.standins.pods import FAIL, LOSE, kill
from support.standins.subprocesses import Subprocesses
from support.standins.vertex import VertexAI

__all__ = ["FAIL", "LOSE", "Containers", "InProcess", "Kubeflow", "Node", "Subprocesses", "VertexAI", "kill"]
