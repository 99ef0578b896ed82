package jobs

import (
	"fmt"
	"testing"
	"time"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

const work = 20 * time.Millisecond

// workload is the hot accounts' jobs, followed by the others'.
type workload struct{ hot, others []fleet.Job }

// hotAccounts returns jobs for each account, one account after another.
func hotAccounts(accounts, each int, work time.Duration) (jobs []fleet.Job) {
	for i := range accounts {
		jobs = append(jobs, fleet.Series(fmt.Sprint("hot", i), each, work)...)
	}
	return jobs
}

// spread deals n jobs to the accounts in turn.
func spread(n, accounts int, work time.Duration) []fleet.Job {
	jobs := fleet.Series("other", n, work)
	for i := range jobs {
		jobs[i].Key = fmt.Sprint("other", i%accounts)
	}
	return jobs
}

func BenchmarkHotAccount(b *testing.B) {
	compare(b, workload{hotAccounts(1, 200, work), spread(200, 100, work)}, qlock, blocking, trying)
}

func BenchmarkTwoSecondJobs(b *testing.B) {
	compare(b, workload{hotAccounts(1, 8, 2*time.Second), spread(40, 40, 2*time.Second)}, qlock, blocking)
}

func BenchmarkBacklogOf3000(b *testing.B) {
	compare(b, workload{hotAccounts(1, 200, work), spread(3000, 3000, work)}, qlock, blocking)
}

func BenchmarkFiveHotAccounts(b *testing.B) {
	compare(b, workload{hot: hotAccounts(5, 100, work)}, qlock, blocking)
}

func BenchmarkTwentyHotAccounts(b *testing.B) {
	compare(b, workload{hot: hotAccounts(20, 100, work)}, qlock, blocking)
}

func BenchmarkTwentyHotAccountsOfLongerJobs(b *testing.B) {
	compare(b, workload{hot: hotAccounts(20, 40, 100*time.Millisecond)}, qlock, blocking)
}
