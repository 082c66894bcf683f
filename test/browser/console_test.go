package browser

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/tamp/tamp/internal/app/demo"
	"github.com/tamp/tamp/internal/base/testutil"
	"github.com/tamp/tamp/pkg/bolt"
	"github.com/tamp/tamp/pkg/lsm"
	"github.com/tamp/tamp/pkg/messages"
)

const markup = `<img src=x onerror=alert(1)>`

// tab is the console in Chromium. It fails its test at any message in the browser's
// console, and at any request to another origin.
type tab struct {
	*testing.T
	ctx context.Context
}

// open loads the console in a new browser. A message in the browser's console fails the
// test unless it contains expected, which may be empty to allow none.
func (r *rig) open(expected string) tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		r.Skip("chromium is not installed")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.DisableGPU,
		chromedp.WindowSize(1280, 1400), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watchers sync.WaitGroup
	r.Cleanup(func() {
		closeTab()
		stopBrowser()
		watchers.Wait()
	})
	testutil.Must(r.T, chromedp.Do(ctx))
	logged := chromedp.Console(ctx)
	requests := chromedp.Events(ctx, network.RequestWillBeSent)
	watchers.Go(func() {
		for message, err := range logged {
			if err == nil && (expected == "" || !strings.Contains(message.Text, expected)) {
				r.Errorf("got %v in the browser's console, want no message", message)
			}
		}
	})
	watchers.Go(func() {
		seen := 0
		for event, err := range requests {
			if err != nil {
				break
			}
			seen++
			if !strings.HasPrefix(event.Request.URL, r.server.URL+"/") {
				r.Errorf("the page asked for %s, want only its own origin", event.Request.URL)
			}
		}
		if seen == 0 {
			r.Error("no request of the page was observed, want at least one")
		}
	})
	b := tab{r.T, ctx}
	b.do(chromedp.Navigate(r.server.URL))
	return b
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, time.Minute)
	defer cancel()
	testutil.Must(b.T, chromedp.Do(ctx, steps...))
}

func (b tab) click(selector string) {
	b.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// waitFor waits until a condition in JavaScript is true.
func (b tab) waitFor(condition string) {
	b.Helper()
	for start := time.Now(); !testutil.Value(chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")")))(b.T); <-time.After(25 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			b.Fatalf("want this to become true: %s\nthe page says:\n%s", condition, testutil.Value(chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText")))(b.T))
		}
	}
}

// shows waits until the element with that id is visible and contains each text. It then
// checks that no text became markup, and that the page is no wider than the window.
func (b tab) shows(id string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.waitFor(fmt.Sprintf(`(e => e.checkVisibility() && e.innerText.replace(/\s+/g, " ").includes(%q))(document.getElementById(%q))`, text, id))
	}
	b.waitFor(`!document.querySelector("main img") && document.documentElement.scrollWidth <= innerWidth`)
}

func TestPageFollowsAnOperationAndKeepsNamesAsText(t *testing.T) {
	r := newRig(t)
	release := make(chan struct{})
	b := r.open("")
	b.shows("fleet", "tamp compact --cluster --dry-run", "--survey-every")
	r.executor("east"+markup, markup, succeeds, fails("torn "+markup), waits("held by "+markup, release), succeeds)
	testutil.Value(r.client.SetPolicy(t.Context(), messages.Policy{Name: "yearly" + markup, CompactRequest: everything, Cron: "@every 9000h"}))(t)
	op := r.start()
	b.shows("summary", string(op.ID), "running", "1 of 4", "3.0 kB", "longest downtime 6 s")
	b.shows("jobs", "east"+markup, "shop."+markup+":2", "held by "+markup)
	b.shows("errors", "damaged torn "+markup)
	b.shows("services", "leading planner", "east"+markup)

	// The second cell has the colour of a failure.
	b.waitFor(`document.getElementById("grid").getContext("2d").getImageData(45, 4, 1, 1).data.join() === "192,38,45,255"`)
	corner := testutil.Value(chromedp.Run(b.ctx, chromedp.Evaluate[[]float64](`(r => [r.x, r.y])(document.getElementById("grid").getBoundingClientRect())`)))(t)
	b.do(chromedp.MouseClickXY(corner[0]+15, corner[1]+15))
	b.shows("cell", "shop."+markup+":0", "5.0 kB → 2.0 kB", "downtime 6 s")
	b.do(chromedp.KeyEvent(kb.ArrowRight))
	b.shows("caption", "Bucket 1: failed", "torn "+markup)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.shows("cell", "shop."+markup+":1", "torn "+markup, "downtime 6 s")

	close(release)
	b.do(chromedp.EmulateViewport(400, 800))
	b.shows("summary", "failed", "3 of 4")
	b.waitFor(`document.activeElement.id === "grid"`)
	b.click(`nav a[href="#policies"]`)
	b.shows("policies", "yearly"+markup, "@every 9000h", "in 37")
	b.click(`nav a[href="#history"]`)
	b.shows("history", op.TraceID, "torn "+markup, "9.0 kB")
	b.click("#history a")
	b.shows("summary", string(op.ID), op.TraceID)
}

func TestPageShowsWhyARealRunWouldBeRefused(t *testing.T) {
	r := newRig(t)
	r.executor("east", "orders", refusedStore{job: succeeds, reason: "no room for " + markup})
	op := testutil.Value(r.client.DryRun(t.Context(), everything, nil))(t)
	b := r.open("")
	b.waitFor(fmt.Sprintf("location.hash = %q", "#operation/"+op.ID))
	b.shows("summary", string(op.ID))
	b.shows("legend", "succeeded")
	b.do(chromedp.Focus(chromedp.CSS("#grid")), chromedp.KeyEvent(kb.ArrowRight), chromedp.KeyEvent(kb.Enter))
	b.shows("cell", "would free 3.0 kB of 5.0 kB; a real run would be refused: no room for "+markup)
}

func TestPagePicturesRealStoresAndOutlastsOutages(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	tree := filepath.Join(dir, "tree")
	file := filepath.Join(dir, "file.db")
	testutil.Must(t, demo.Bloat(t.Context(), demo.Pebble, tree, 500))
	testutil.Must(t, demo.Bloat(t.Context(), demo.Bolt, file, 500))
	r.executor("east", markup+"orders", lsm.Closed(tree), bolt.Closed(file))
	testutil.Value(r.client.DryRun(t.Context(), everything, nil))(t)
	b := r.open("status of 503")
	b.shows("fleet", "shop."+markup+"orders:0")

	r.link.Cut()
	b.shows("alerts", "NATS is down")
	r.stopPlanner()
	r.link.Heal()
	b.shows("alerts", "The planner does not answer", "No planner answers on this NATS server; start one with tamp serve planner")
	r.startPlanner()
	b.waitFor(`document.getElementById("alerts").innerText === ""`)

	b.click(`#fleet button[data-store*="orders:0"]`)
	b.shows("store", markup+"orders:0", "pebble", "Levels", "table")
	b.click(`#fleet button[data-store*="orders:1"]`)
	b.shows("store", markup+"orders:1", "bbolt", "Pages")
	b.waitFor(`[...document.querySelectorAll(".pages i")].some((i) => getComputedStyle(i).getPropertyValue("--share") > 0)`)
}
