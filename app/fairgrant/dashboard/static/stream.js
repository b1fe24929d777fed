// One event stream for all the tabs of a browser, which allows only six connections to a server.
// The tab that was shown last holds it, and passes what it hears to the others.

const SILENCE_MS = 12_000;
const RETRY_MS = 2_000;

// Calls `hear` with "changed", "alive" or "lost".
export function listen(url, hear) {
  const channel = new BroadcastChannel(url);
  let source = null;
  let rank = 0;
  let timer;

  function heard(news) {
    clearTimeout(timer);
    if (document.hidden) return;
    timer = setTimeout(news === "lost" ? claim : silent, news === "lost" ? RETRY_MS : SILENCE_MS);
    hear(news);
  }

  function silent() {
    hear("lost");
    claim();
  }

  function claim() {
    source?.close();
    rank = Date.now() + Math.random();
    channel.postMessage({ rank });
    source = new EventSource(url);
    const share = (news) => {
      channel.postMessage({ news });
      heard(news);
    };
    source.onmessage = (event) => share(event.data);
    source.onerror = () => {
      source.close();
      share("lost");
    };
    clearTimeout(timer);
    timer = setTimeout(silent, SILENCE_MS);
  }

  function release() {
    clearTimeout(timer);
    if (source) channel.postMessage({ free: true });
    source?.close();
    source = null;
  }

  channel.onmessage = ({ data }) => {
    if (data.news) heard(data.news);
    else if (data.free && !document.hidden) claim();
    else if (data.rank > rank) {
      source?.close();
      source = null;
    }
  };
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return release();
    claim();
    hear("changed");
  });
  addEventListener("pagehide", release);
  if (!document.hidden) claim();
}
