"""A real Ray cluster on this machine's loopback. Each node has its own store and folder.

Run as a program, it starts a node for each line that it reads. So the tests never import Ray.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import fakes
import psutil

from cudnn_matrix.release.executors.ray_cluster import private_variables


class Cluster:
    def __enter__(self):
        # Ray's sockets lie within, and their paths must be short.
        self._folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.home, self.raylets = Path(self._folder.name), {}
        # What a driver needs to be let in.
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        variables = os.environ | private_variables(self.home) | self.token
        (self.home / "ray").mkdir()
        variables["RAY_TMPDIR"] = str(self.home)
        # A lost node is noticed in 10 s, and not in a minute.
        variables |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "9000"}
        self._starter = psutil.Popen(
            [sys.executable, __file__],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        return self

    def add(self, name, cores, architecture=None):
        """The first is the head. An `architecture` declares a GPU, which a stand-in reports."""
        folder = self.home / name
        driver = architecture and fakes.driver(architecture, f"sm_{architecture}")
        variables = {"NODE": name, "CUDNN_MATRIX_HOME": str(folder / "store")}
        variables["LD_LIBRARY_PATH"] = str(fakes.write(folder, driver or fakes.no_driver()))
        options = {"node_name": name, "temp_dir": str(folder), "include_dashboard": False}
        options |= {"num_cpus": cores, "num_gpus": int(bool(architecture)), "no_monitor": True}
        options["include_log_monitor"] = False
        print(json.dumps([variables, options]), file=self._starter.stdin, flush=True)
        self.address, raylet = json.loads(self._starter.stdout.readline())
        self.raylets[name] = psutil.Process(raylet)
        return self

    def kill(self, name):
        """As a power cut would."""
        _kill_tree(self.raylets.pop(name))

    def kill_all(self):
        _kill_tree(self._starter)

    def __exit__(self, *_):
        with self._starter:
            self.kill_all()
        self._folder.cleanup()


def _kill_tree(root):
    with suppress(psutil.Error):
        for each in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()


if __name__ == "__main__":
    import ray.cluster_utils

    cluster = ray.cluster_utils.Cluster()
    for variables, options in map(json.loads, sys.stdin):
        os.environ.update(variables)
        for tries_left in (2, 1, 0):
            try:
                (raylet,) = cluster.add_node(**options).all_processes["raylet"]
                break
            except Exception:
                # Ray gives a node a fixed time to start, which a busy machine may miss.
                if not (tries_left and cluster.head_node):
                    raise
        print(json.dumps([cluster.address, raylet.process.pid]), flush=True)
