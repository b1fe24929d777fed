def test_a_failure_is_shown_with_its_last_words_from_whichever_stream_has_them(site, admin):
    def excerpt(command):
        job = site.wait(site.submit(["sh", "-c", f"{command}; exit 3"]))
        return admin.text(f"jobs/{job['id']}").partition('class="excerpt">')[2].partition("<")[0]

    assert excerpt("echo working; echo broken >&2") == "broken"
    assert excerpt("echo broken") == "broken"
