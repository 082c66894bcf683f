package console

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

// open takes the text of the one console message to expect, if any.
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
	check(r.T, chromedp.Do(ctx))
	logged, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watchers.Go(func() {
		for message, err := range logged {
			if err == nil && (expected == "" || !strings.Contains(message.Text, expected)) {
				r.Errorf("in the browser's console: %v", message)
			}
		}
	})
	watchers.Go(func() {
		seen := 0
		for event, err := range requests {
			if err != nil {
				break
			}
			if seen++; !strings.HasPrefix(event.Request.URL, r.server.URL+"/") {
				r.Errorf("the page asked for %s", event.Request.URL)
			}
		}
		if seen == 0 {
			r.Error("no request of the page was observed")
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
	check(b.T, chromedp.Do(ctx, steps...))
}

func (b tab) click(selector string) {
	b.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// holds waits for a condition in JavaScript.
func (b tab) holds(condition string) {
	b.Helper()
	for start := time.Now(); !testutil.Value(chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")")))(b.T); <-time.After(25 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			b.Fatalf("never true: %s\nthe page says:\n%s", condition, testutil.Value(chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText")))(b.T))
		}
	}
}

func (b tab) shows(id string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.holds(fmt.Sprintf(`(e => e.checkVisibility() && e.innerText.replace(/\s+/g, " ").includes(%q))(document.getElementById(%q))`, text, id))
	}
	b.holds(`!document.querySelector("main img") && document.documentElement.scrollWidth <= innerWidth`)
}

func TestPageFollowsAnOperationAndKeepsNamesAsText(t *testing.T) {
	r, release := newRig(t), make(chan struct{})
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
	b.holds(`document.getElementById("grid").getContext("2d").getImageData(45, 4, 1, 1).data.join() === "192,38,45,255"`)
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
	b.holds(`document.activeElement.id === "grid"`)
	b.click(`nav a[href="#policies"]`)
	b.shows("policies", "yearly"+markup, "@every 9000h", "in 37")
	b.click(`nav a[href="#history"]`)
	b.shows("history", op.TraceID, "torn "+markup, "9.0 kB")
	b.click("#history a")
	b.shows("summary", string(op.ID), op.TraceID)
}

func TestPagePicturesRealStoresAndOutlastsOutages(t *testing.T) {
	r, dir := newRig(t), t.TempDir()
	tree, file := filepath.Join(dir, "tree"), filepath.Join(dir, "file.db")
	check(t, demo.Bloat(t.Context(), demo.Pebble, tree, 500))
	check(t, demo.Bloat(t.Context(), demo.Bolt, file, 500))
	r.executor("east", markup+"orders", lsm.Closed(tree), bolt.Closed(file))
	testutil.Value(r.client.DryRun(t.Context(), everything, nil))(t)
	b := r.open("status of 503")
	b.shows("fleet", "shop."+markup+"orders:0")

	r.link.Cut()
	b.shows("alerts", "NATS is down")
	r.stopPlanner()
	r.link.Heal()
	b.shows("alerts", "The planner does not answer", "start another planner")
	r.startPlanner()
	b.holds(`document.getElementById("alerts").innerText === ""`)

	b.click(`#fleet button[data-store*="orders:0"]`)
	b.shows("store", markup+"orders:0", "pebble", "Levels", "table")
	b.click(`#fleet button[data-store*="orders:1"]`)
	b.shows("store", markup+"orders:1", "bbolt", "Pages")
	b.holds(`[...document.querySelectorAll(".pages i")].some((i) => getComputedStyle(i).getPropertyValue("--share") > 0)`)
}
