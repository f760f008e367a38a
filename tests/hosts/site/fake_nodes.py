"""Ray's fake node provider, for node types that state their memory, as a cloud's and KubeRay's do."""

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        """Ray's own would take the memory for a custom resource. A node finds out its own."""
        others = {name: amount for name, amount in resources.items() if name != "memory"}
        return super().create_node_with_resources_and_labels(node_config, tags, count, others, labels)
