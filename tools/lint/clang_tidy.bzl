"""Runs clang-tidy on each source file as a Bazel action, so that only changed files are checked again."""

load("@deps//:prefix.bzl", DEPS = "PREFIX")
load("@lint//:prefix.bzl", LINT = "PREFIX")
load("//third_party/toolchain:toolchain.bzl", "TRIPLE")

def _compile_flags(ctx, compilation, source):
    flags = [
        "-std=c11" if source.extension == "c" else "-std=c++20",
        "--target=" + TRIPLE,
        "--gcc-toolchain=" + DEPS,
        "--sysroot=%s/%s/sysroot" % (DEPS, TRIPLE),
        "-idirafter" + DEPS + "/include",
        "-DNDEBUG",
        "-w",
    ]
    flags += ["-D" + define for define in compilation.defines.to_list() + compilation.local_defines.to_list()]
    flags += ["-D" + define for define in getattr(ctx.rule.attr, "local_defines", []) if "\"" not in define]
    flags += ["-I" + folder for folder in compilation.includes.to_list()]
    flags += ["-iquote" + folder for folder in compilation.quote_includes.to_list()]
    flags += ["-isystem" + folder for folder in compilation.system_includes.to_list()]
    return flags

def _clang_tidy(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.files, "srcs"):
        return []
    hidden = [dep[CcInfo].compilation_context for dep in getattr(ctx.rule.attr, "implementation_deps", [])]
    compilation = target[CcInfo].compilation_context
    if hidden:
        compilation = cc_common.merge_compilation_contexts(compilation_contexts = [compilation] + hidden)
    stamps = []
    for source in ctx.rule.files.srcs:
        if not source.is_source or source.extension not in ["c", "cc"]:
            continue
        stamp = ctx.actions.declare_file("%s.tidy/%s" % (ctx.label.name, source.path))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config], transitive = [compilation.headers]),
            outputs = [stamp],
            command = '"$@" >{0} 2>&1 || {{ cat {0}; exit 1; }}'.format(stamp.path),
            arguments = [LINT + "/bin/clang-tidy", "--quiet", source.path, "--"] +
                        _compile_flags(ctx, compilation, source),
            mnemonic = "ClangTidy",
            progress_message = "Tidying " + source.path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
