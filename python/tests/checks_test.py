"""`lockstep doctor --full` reports each check, and keeps a failure's evidence. `.ci/full acceptance` runs them all."""

import sys

from programs_for_test import Case, main

DOCTOR = [sys.executable, "-c", "import _lockstep_build; _lockstep_build.main()", "doctor", "--full"]


class FullDoctor(Case):
    def test_checks_run_by_group_or_name_and_leave_nothing(self):
        output = self.succeeds([*DOCTOR, "--checks", "graphs", "losses-gloo", f"--out={self.folder}"])
        self.assertRegex(output, r"(?s)not run graphs/graph: it needs a GPU.*ok +plugins/losses-gloo: .*check on cpu")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_failure_keeps_its_log_and_stops_no_other_check(self):
        (self.folder / "data_batch_1.bin").write_bytes(b"cut short")
        command = [*DOCTOR, "--checks", "resnet50", "tf32", f"--data-dir={self.folder}", f"--out={self.folder}"]
        self.fails_with("FAILED +resnets/resnet50.*not run precisions/tf32.*are kept in", command)
        (log,) = self.folder.glob("*/resnet50.log")
        self.assertRegex(log.read_text(), r"(?s)^\$ .* train .*error: ")

    def test_asking_for_a_gpu_that_is_missing_fails(self):
        self.fails_with("error: no GPU was found", [*DOCTOR, "--device=cuda"])


if __name__ == "__main__":
    main()
