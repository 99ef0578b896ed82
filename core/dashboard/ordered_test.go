package dashboard

import (
	"net/http"
	"strings"
	"testing"

	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestNamesWithOrderedJobsAreListedAndFound(t *testing.T) {
	server, locks := onRedis(t)
	jobs := reporttest.Start(t, server, server)
	jobs.Retry("a", 2)
	jobs.Halt("z", 0)
	jobs.Stop()
	reporttest.CopySummary(t, server, "copy:", 3*maxRows)
	locktest.Hold(t, locks, "copy:7")
	h := New(locks, WithUnlock())
	list := completeList(t, h, "")
	if list.Total != 3*maxRows+2 || len(list.Locks) != maxRows || list.Locks[0].Status != report.Halted || list.Halted != 1 || list.Holding != 1 {
		t.Errorf("%d of %d locks, first %+v", len(list.Locks), list.Total, list.Locks[0])
	}
	if list := completeList(t, h, "copy:29"); list.Total != 11 || list.Behind != 22 || list.Locks[0].Status != report.Waiting {
		t.Errorf("%+v", list)
	}
	if body := ask(h, "GET", "lock=z&confirm").Body.String(); !strings.Contains(body, "halted by job default/fail-z") || strings.Contains(body, "Evict") {
		t.Error(body)
	}
}

func TestAJobSystemThatHangsIsNotTakenForTheStore(t *testing.T) {
	_, locks := onRedis(t)
	tasks := testserver.StartRedis(t)
	reporttest.StartOn(t, locks, tasks.Client(t)).Retry("a", 1)
	tasks.Freeze()
	defer tasks.Thaw()
	if reply := ask(New(locks), "GET", "q=a-0"); reply.Code != http.StatusOK || !strings.Contains(reply.Body.String(), "could not be asked") {
		t.Errorf("%d %s", reply.Code, reply.Body)
	}
}
