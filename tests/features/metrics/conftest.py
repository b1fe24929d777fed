from tests.harness.tidy import _one_for_the_module, ana, cluster  # noqa: F401
