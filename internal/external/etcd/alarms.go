package etcd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// disarm ends the NOSPACE alarm of each member that has room again, and notes why any other
// stays. It also gives the members in the result their quotas and remaining alarms.
func (j *job) disarm(ctx context.Context, v view) error {
	j.session.addQuotas(ctx, v)
	for _, m := range v.members {
		entry := j.entry(v, m)
		entry.Quota = max(m.quota, 0)
		entry.Alarm = v.alarmOf(m.id)
	}
	var disarmed, stays []string
	for _, a := range v.alarms {
		if a.kind != alarmNoSpace {
			continue
		}
		m, listed := v.find(a.member)
		skipped := listed && j.entry(v, m).Skipped != ""
		if reason := whyAlarmStays(v, a.member, skipped, j.config); reason != "" {
			stays = append(stays, "the NOSPACE alarm stays, so etcd still refuses writes: "+reason)
			continue
		}
		if err := j.deactivate(ctx, v.voters()[0], m.id); err != nil {
			return fmt.Errorf("disarm the NOSPACE alarm of %s: %w", m.name, err)
		}
		j.entry(v, m).Alarm = ""
		disarmed = append(disarmed, m.name)
	}
	if len(disarmed) > 0 {
		j.note("the NOSPACE alarm was disarmed for %s", strings.Join(disarmed, ", "))
	}
	voters := v.voters()
	if i := slices.IndexFunc(voters, nearlyFull); i >= 0 && len(disarmed) > 0 && len(stays) == 0 {
		m := voters[i]
		j.note("the alarm may soon return: %s; %s", usage(m), howToMakeRoom(j.entry(v, m).Skipped != "", j.config))
	}
	// These come first, because a record keeps only the first notes.
	j.result.Notes = append(stays, j.result.Notes...)
	return nil
}

// deactivate asks a voting member to end the NOSPACE alarm of the member with the given id.
func (j *job) deactivate(ctx context.Context, through member, id uint64) error {
	requestCtx, cancel := context.WithTimeout(ctx, j.config.CommandTimeout)
	defer cancel()
	request := &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: id, Alarm: pb.AlarmType_NOSPACE}
	if _, err := pb.NewMaintenanceClient(through.conn).Alarm(requestCtx, request); err != nil {
		return cmp.Or(ctx.Err(), explain(err))
	}
	return nil
}
