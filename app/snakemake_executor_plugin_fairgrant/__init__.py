"""`snakemake --executor fairgrant`. Snakemake finds plugins by this form of name, and imports them all."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_fairgrant._executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    # Snakemake makes options of these, and does not read `str | None`.
    queue: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "The queue for rules that have no fairgrant_queue resource."}
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # They may be secrets, so they go in the job's environment.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
