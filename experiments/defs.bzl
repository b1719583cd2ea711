"""Macros that make a TOML file a `bazel run` target."""

def _launcher(ctx):
    script = ctx.actions.declare_file(ctx.label.name)
    lines = [
        "#!/bin/sh",
        'root=$0.runfiles/{0}; [ -d "$root" ] || root=$PWD'.format(ctx.workspace_name),
        "case $root in /*) ;; *) root=$PWD/$root ;; esac",
        'export RUNFILES_DIR="${root%/*}"',
        'exec "$root/{}" {} "$root/{}" {} "$@"'.format(
            ctx.executable.program.short_path,
            ctx.attr.command,
            ctx.file.config.short_path,
            " ".join(["'%s'" % flag.replace("'", "'\\''") for flag in ctx.attr.flags]),
        ),
    ]
    ctx.actions.write(script, "\n".join(lines) + "\n", is_executable = True)
    runfiles = ctx.runfiles([ctx.file.config] + ctx.files.data).merge(ctx.attr.program[DefaultInfo].default_runfiles)
    return DefaultInfo(executable = script, runfiles = runfiles)

# A script rather than `args`, so that the file is found from the folder that the user typed the command in.
_lockstep_launcher = rule(
    implementation = _launcher,
    executable = True,
    attrs = {
        "command": attr.string(mandatory = True),
        "config": attr.label(mandatory = True, allow_single_file = [".toml"]),
        "data": attr.label_list(allow_files = True),
        "flags": attr.string_list(),
        "program": attr.label(default = "//tools:lockstep", executable = True, cfg = "target"),
    },
)

# With --pin, these make the digests that an experiment's test checks.
_FIRST_STEPS = ["--dataset=fashion-mnist-sample", "--device=cpu", "--batch-size=8", "--max-steps=3", "--no-eval"]

def lockstep_experiment(name, config = None, data = [], **kwargs):
    """Runs `lockstep train` on `config`, by default NAME.toml. Takes `flags`, `data` and another `program` too.

    NAME_first_steps takes three steps on the built-in data. If the experiment has pinned digests, NAME_test checks those.
    """
    config = config or name + ".toml"
    digests = [] if ":" in config else native.glob([config.removesuffix(".toml") + ".digests.json"], allow_empty = True)
    common = dict(kwargs, command = "train", config = config, data = data + digests)
    _lockstep_launcher(name = name, **common)
    if config != name + ".toml":
        return
    _lockstep_launcher(name = name + "_first_steps", **dict(common, flags = kwargs.get("flags", []) + _FIRST_STEPS))
    if digests:
        native.sh_test(
            name = name + "_test",
            srcs = [Label("//experiments:reproduces.sh")],
            args = ["$(rootpath %s_first_steps)" % name],
            data = [name + "_first_steps"],
        )

def lockstep_study(name, config = None, **kwargs):
    """Runs `lockstep study` on `config`, by default NAME.toml. Its base experiment's file goes in `data`."""
    _lockstep_launcher(name = name, command = "study", config = config or name + ".toml", **kwargs)
