def test_x(pair, frameworks, tmp_path):
    (tmp_path / "start.sh").write_text(f"{frameworks} -m torch.distributed.run --standalone --no-python true")
    job = pair.submit(["sh", tmp_path / "start.sh"], gang=True, count=2)
    try: pair.wait(job, 25)
    finally: print(pair.attempts(job), pair.get(f"/jobs/{job}/why"), pair.logs(job,stream="stderr"))
