"""Ray finds a node's own address by aiming a socket at a public DNS server. On the test hosts it aims at the head.

No packet is sent either way.
"""

import sys
from importlib.machinery import PathFinder


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_aim(module):
            load(module)
            find = module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: find(address or "head:6379")

        spec.loader.exec_module = load_and_aim
        return spec


sys.meta_path.insert(0, _Finder())
