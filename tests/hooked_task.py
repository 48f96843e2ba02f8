"""A user's subclass with all of law's hooks for a job, each of which notes its call."""

TASK = """
import law
import tfpipe.tasks

class Hooked(tfpipe.tasks.BASE):
    def slurm_bootstrap_file(self):
        return law.JobInputFile("my bootstrap.sh", share=True, render_job=True)

    def slurm_stageout_file(self):
        return "stageout.sh"

    def slurm_job_config(self, config, job_num, branches):
        return self.with_hooks(super().slurm_job_config(config, job_num, branches), branches)

    def htcondor_job_config(self, config, job_num, branches):
        config = super().htcondor_job_config(config, job_num, branches)
        config.custom_content.append(("Requirements", "TARGET.Cpus >= 1"))
        return self.with_hooks(config, branches)

    def with_hooks(self, config, branches):
        config.input_files["further"] = "further.sh"
        config.render_variables["greeting"] = f"hello {{{{name}}}} {branches[0]}"
        config.render_variables["name"] = "it's me"
        config.render_variables["bootstrap_command"] = "echo bootstrap command >> calls.txt"
        config.render_variables["stageout_command"] = "echo stage-out command >> calls.txt"
        return config

    htcondor_bootstrap_file = slurm_bootstrap_file
    htcondor_stageout_file = slurm_stageout_file
"""

HOOK_CALLS = [
    "hello it's me 0",
    "further.sh lies beside hooked.py",
    "bootstrap command",
    "status 0 for it's me, with exported",
    "stage-out command",
]


def write_hooked_task(folder, base):
    """Returns the environment in which law finds `hooked.Hooked`."""
    files = {
        "hooked.py": TASK.replace("BASE", base),
        "my bootstrap.sh": 'echo "{{greeting}}" >> calls.txt; export X=exported; . "{{further}}"',
        "further.sh": 'ls "${BASH_SOURCE%/*}/hooked.py" && '
        "echo further.sh lies beside hooked.py >> calls.txt",
        "stageout.sh": 'echo "status $1 for {{name}}, with $X" >> calls.txt',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return {"PYTHONPATH": str(folder)}
