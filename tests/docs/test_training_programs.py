"""Training programs that know nothing of warmfs, started by `warmfs run`. They need the group `training`."""

import gzip
import sys

from tests.docs.test_training import need

DATASETS = """
import datasets

for streaming in True, False:
    rows = datasets.load_dataset("json", data_files="s3://bucket/rows/*.jsonl.gz", split="train", streaming=streaming)
    print([row["id"] for row in rows])
rows.save_to_disk("s3://bucket/saved")
print(list(datasets.load_from_disk("s3://bucket/saved")["id"]))
"""
LIGHTNING = """
import sys, lightning, torch
from lightning.pytorch.loggers import CSVLogger

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, _):
        self.log("loss", loss := self.layer(batch).sum())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

how = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
trainer = lightning.Trainer(max_epochs=int(sys.argv[1]), logger=CSVLogger("s3://bucket/run", "logs", 0), **how)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 1)), ckpt_path=sys.argv[2] or None)
print(trainer.global_step, trainer.checkpoint_callback.best_model_path)
"""


def run(workbench, program, *arguments):
    (workbench.folder / "program.py").write_text(program)
    lines = workbench.run("warmfs", "run", "--", sys.executable, "program.py", *arguments)
    assert {request.headers["User-Agent"] for request in workbench.proxy.seen} == {"warmfs"}
    return lines


def test_datasets_reads_compressed_lines_and_saves_them(workbench):
    need("datasets")
    workbench.put({f"rows/{part}.jsonl.gz": gzip.compress(b'{"id": %d}\n' % part) for part in range(2)})
    assert run(workbench, DATASETS) == ["[0, 1]"] * 3


def test_lightning_saves_checkpoints_and_resumes(workbench):
    need("lightning")
    steps, checkpoint = run(workbench, LIGHTNING, "2", "")[-1].split()
    assert (steps, checkpoint) == ("4", "s3://bucket/run/logs/version_0/checkpoints/epoch=1-step=4.ckpt")
    assert run(workbench, LIGHTNING, "3", checkpoint)[-1].split()[0] == "6"
    assert "run/logs/version_0/metrics.csv" in workbench.bucket.keys()  # noqa: SIM118
    assert workbench.bucket.uploads() == []
