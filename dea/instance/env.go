package instance

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"

	"dea/internal/appenv"
	"dea/internal/container"
	"dea/internal/protocol"
)

// environment lets the user's variables beat ours, but for the port: an app that listens elsewhere gets no requests.
func (in *Instance) environment(registry []string) []string {
	record, inside, hostPort := in.Record(), in.box.Address(), in.box.Handle().Port
	port, index := strconv.Itoa(int(inside.Port())), strconv.Itoa(record.Index)
	return appenv.Merge(
		in.stack.Env,
		[]string{
			"HOME=" + container.AppDir,
			"PWD=" + container.AppDir,
			"USER=vcap",
			"TMPDIR=" + container.HomeDir + "/tmp",
			"DEPS_DIR=" + container.HomeDir + "/deps",
			fmt.Sprintf("MEMORY_LIMIT=%dm", record.Limits.MemoryMB),
			"VCAP_APP_HOST=0.0.0.0",
			"VCAP_APPLICATION=" + vcapApplication(record, in.order.VCAPApplication, inside.Port()),
			"INSTANCE_INDEX=" + index,
			"INSTANCE_GUID=" + record.ID,
			"CF_INSTANCE_INDEX=" + index,
			"CF_INSTANCE_GUID=" + record.ID,
			"CF_INSTANCE_IP=" + in.node.IP.String(),
			"CF_INSTANCE_INTERNAL_IP=" + inside.Addr().String(),
			fmt.Sprintf("CF_INSTANCE_PORT=%d", hostPort),
			fmt.Sprintf("CF_INSTANCE_ADDR=%s:%d", in.node.IP, hostPort),
			fmt.Sprintf(`CF_INSTANCE_PORTS=[{"external":%d,"internal":%s}]`, hostPort, port),
		},
		appenv.Services(in.order.Services),
		registry,
		in.order.Env,
		[]string{"PORT=" + port, "VCAP_APP_PORT=" + port},
	)
}

// vcapApplication has three layers: what a 2013 agent took from the message, what the controller gave, and what
// only the agent knows.
func vcapApplication(r *Record, given protocol.RawObject, port uint16) string {
	raw := func(value any) json.RawMessage { return json.RawMessage(appenv.JSON(value)) }
	name, version, uris, none := raw(r.Name), raw(r.Version), raw(append([]string{}, r.URIs...)), json.RawMessage("[]")
	object := protocol.RawObject{
		"application_name": name, "name": name, "application_version": version, "version": version,
		"application_uris": uris, "uris": uris, "application_users": none, "users": none, "limits": raw(r.Limits),
	}
	maps.Copy(object, given)
	began, beganUnix := raw(r.Began.Format(protocol.TimeLayout)), raw(r.Began.Unix())
	maps.Copy(object, protocol.RawObject{
		"application_id": raw(r.App), "instance_id": raw(r.ID), "instance_index": raw(r.Index), "host": raw("0.0.0.0"), "port": raw(port),
		"started_at": began, "start": began, "started_at_timestamp": beganUnix, "state_timestamp": beganUnix,
	})
	return appenv.JSON(object)
}
