"""The installed PyTorch's RPC tests, the generic ones and TensorPipe's, on byway's agent."""

from __future__ import annotations

import unittest

import runner

SAMPLE = """add async_function_nested backward_rref_nested dist_optim
forward_async_script nested_rref_stress py_raise_in_user_func rpc_timeouts self_add
wait_all_workers_timeout call_python_function_remotely_from_script_not_supported rref_timeout
profiler_with_sync_rpc_builtin backward_simple_sparse"""

# A pattern for names, and why byway cannot pass those tests.
EXCLUDED = {
    "test_dynamic": "dynamic membership is refused",
    "tensorpipe.*test_infer_backend_from_options": "it asks for the agent's class",
}

if __name__ == "__main__":
    options = runner.arguments()
    runner.hide_gpu()
    # Once here, rather than in every rank.
    import byway.torch
    import torch._dynamo
    import torch.distributed.optim  # noqa: F401
    from torch.testing._internal.distributed import rpc_utils as suites
    from torch.testing._internal.distributed.rpc import tensorpipe_rpc_agent_test_fixture as fixture

    if options.backend == "byway":
        byway.torch.replace_tensorpipe()
        byway.torch._build.loaded("rpc")

    class Forked(fixture.TensorPipeRpcAgentTestFixture):
        def _spawn_processes(self):
            self._start_processes(runner.FORK.Process)

        @classmethod
        def _run(cls, *arguments, **keywords):
            if options.cuda:
                runner.show_gpu()
            super()._run(*arguments, **keywords)

    tests = {}
    for kind in ("GENERIC", "TENSORPIPE"):
        listed = getattr(suites, f"{kind}_CUDA_TESTS" if options.cuda else f"{kind}_TESTS")
        for title, case in suites.generate_tests("", Forked, listed, __name__).items():
            # Some tests pickle their own class.
            globals()[title] = case
            for name in unittest.defaultTestLoader.getTestCaseNames(case):
                # PyTorch has switched this one off on Linux.
                if name == "test_profiler_rpc_key_names":
                    setattr(case, name, getattr(case, name).__wrapped__)
                tests[f"{kind.lower()}.{title}.{name}"] = case(name)
    runner.run(options, tests, SAMPLE, EXCLUDED)
