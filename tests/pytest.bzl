"""Tests that drive the built programs."""

def pytest_test(name, src = None, data = [], **attributes):
    """Runs the cases of `src`, by default NAME.py. --test_filter is pytest's -k, and --test_arg passes any other flag."""
    src = src or name + ".py"
    native.sh_test(
        name = name,
        srcs = ["//tests:start_pytest"],
        args = ["$(rootpath @pytest//:prefix)", "$(rootpath %s)" % src],
        data = data + [src, "//tests:pytest_files", "@pytest//:prefix"],
        **attributes
    )
