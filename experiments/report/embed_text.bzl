"""Compiles text files into the program."""

def embed_text(name, namespace, constants):
    """Declares the library of NAME.h, which holds each file in `constants` as a string of the name given there."""
    commands = ["echo '#pragma once'", "echo 'namespace %s {'" % namespace]
    for file, constant in constants.items():
        commands += [
            "echo 'inline constexpr char %s[] = R\"embedded('" % constant,
            "cat $(location %s)" % file,
            "echo ')embedded\";'",
        ]
    commands.append("echo '}'")
    native.genrule(name = name + "_header", srcs = constants.keys(), outs = [name + ".h"], cmd = "(%s) >$@" % "; ".join(commands))
    native.cc_library(name = name, hdrs = [name + ".h"])
