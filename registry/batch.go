package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"dea/registry/eureka"
	"dea/registry/internal/table"
)

// batchItem is one call that a Eureka server passes on. Its instance is read apart, so that one bad record fails
// only its own item.
type batchItem struct {
	App      string          `json:"appName"`
	ID       string          `json:"id"`
	Dirty    eureka.Number   `json:"lastDirtyTimestamp"`
	Status   string          `json:"status"`
	Instance json.RawMessage `json:"instanceInfo"`
	Action   string          `json:"action"`
}

type batchResult struct {
	Status int              `json:"statusCode"`
	Stored *eureka.Instance `json:"responseEntity,omitempty"`
}

// replicate does not wait for the store: Spring's servers give up on a peer after 200 ms.
func (r *Registry) replicate(c call) error {
	if c.caller.App != "" {
		return refusal{http.StatusForbidden, "an app's credential cannot replicate"}
	}
	format, body, err := c.readBody()
	if err != nil {
		return err
	}
	var batch struct {
		Items eureka.List[batchItem] `json:"replicationList"`
	}
	if format != eureka.JSON {
		return refusal{http.StatusUnsupportedMediaType, "a batch must be JSON"}
	}
	if err := json.Unmarshal(body, &batch); err != nil {
		return c.refuseBody(format, err)
	}
	results := make([]batchResult, len(batch.Items))
	for i, item := range batch.Items {
		key := eureka.Key{App: strings.ToUpper(item.App), ID: item.ID}
		err := r.applyItem(key, item)
		results[i].Status = statusOf(err)
		if errors.Is(err, table.ErrAhead) {
			results[i].Stored, _ = r.table.Instance(key) // nil if it has just gone
		}
	}
	return c.encode(http.StatusOK, format, struct {
		Results []batchResult `json:"responseList"`
	}{results})
}

func (r *Registry) applyItem(key eureka.Key, item batchItem) error {
	peer, dirty := table.Caller{Peer: true}, int64(item.Dirty)
	switch item.Action {
	case "Register":
		var in eureka.Instance
		if err := json.Unmarshal(item.Instance, &in); err != nil {
			return refusal{http.StatusBadRequest, err.Error()}
		}
		return r.admit(peer, key.App, &in)
	case "Heartbeat":
		return r.table.Renew(peer, key, dirty)
	case "Cancel":
		return r.table.Cancel(peer, key)
	case "StatusUpdate":
		return r.applyStatus(r.table.Override, peer, key, item.Status, dirty)
	case "DeleteStatusOverride":
		return r.applyStatus(r.table.ClearOverride, peer, key, cmp.Or(item.Status, string(eureka.Unknown)), dirty)
	}
	return errors.New("unknown action")
}
