package deploy_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
	"github.com/pgoutbox/pgoutbox/internal/testenv/long"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// From docs/relay.md and docs/metrics.md.
const (
	cancelGrace      = 4 * time.Second // what the relay may take after its shutdown timeout
	readinessTimeout = 5 * time.Second // what /readyz gives the database
)

func TestManifestAgreesWithItsConfig(t *testing.T) {
	m := readManifest(t)
	var config struct {
		MetricsListen   string          `json:"metrics_listen"`
		ShutdownTimeout metav1.Duration `json:"shutdown_timeout"`
	}
	must(t, yaml.Unmarshal([]byte(m.configMap.Data[configKey]), &config))

	host, port, err := net.SplitHostPort(config.MetricsListen)
	must(t, err)
	if host != "" {
		t.Errorf("the relay listens on %q, but probes come to the pod's own address", host)
	}
	for path, probe := range map[string]*corev1.Probe{"/healthz": m.relay.LivenessProbe, "/readyz": m.relay.ReadinessProbe} {
		if got := m.portNumber(probe.HTTPGet.Port.String()); got != port || probe.HTTPGet.Path != path {
			t.Errorf("a probe asks for %s on port %s, want %s on %s", probe.HTTPGet.Path, got, path, port)
		}
	}
	if got := time.Duration(m.relay.ReadinessProbe.TimeoutSeconds) * time.Second; got <= readinessTimeout {
		t.Errorf("the readiness probe waits %v, want more than %v", got, readinessTimeout)
	}
	if got := m.pod.Annotations; got["prometheus.io/scrape"] != "true" || got["prometheus.io/port"] != port {
		t.Errorf("the annotations are %v, want port %s scraped", got, port)
	}

	grace := time.Duration(*m.pod.Spec.TerminationGracePeriodSeconds) * time.Second
	if timeout := config.ShutdownTimeout.Duration; timeout == 0 || grace <= timeout+cancelGrace {
		t.Errorf("the grace period is %v, want more than the shutdown timeout of %v, plus %v", grace, timeout, cancelGrace)
	}
	selector, err := metav1.LabelSelectorAsSelector(m.deployment.Spec.Selector)
	must(t, err)
	if !selector.Matches(labels.Set(m.pod.Labels)) {
		t.Errorf("the selector %v misses the pod's labels %v", selector, m.pod.Labels)
	}
}

func TestManifestIsLockedDown(t *testing.T) {
	long.Test(t, "it builds the image")
	m, c := readManifest(t), newContainer(t)
	pod, relay := m.pod.Spec.SecurityContext, m.relay.SecurityContext
	for want, ok := range map[string]bool{
		"runAsNonRoot":                 is(pod.RunAsNonRoot, true),
		"the image's user and group":   is(pod.RunAsUser, c.uid) && is(pod.RunAsGroup, c.gid) && is(pod.FSGroup, c.gid),
		"the default seccomp profile":  pod.SeccompProfile != nil && pod.SeccompProfile.Type == corev1.SeccompProfileTypeRuntimeDefault,
		"no service account token":     is(m.pod.Spec.AutomountServiceAccountToken, false),
		"no escalation of privilege":   is(relay.AllowPrivilegeEscalation, false),
		"a read-only root file system": is(relay.ReadOnlyRootFilesystem, true),
		"no capabilities":              relay.Capabilities != nil && slices.Contains(relay.Capabilities.Drop, "ALL") && relay.Capabilities.Add == nil,
	} {
		if !ok {
			t.Errorf("want %s", want)
		}
	}
}

func TestRelayAcceptsTheManifestsConfig(t *testing.T) {
	long.Test(t, "it builds the image")
	m, c := readManifest(t), newContainer(t)
	m.mount(c, pgtest.Database(t))
	if got := wantSuccess(t, c.start(nil, append(m.relay.Args, "--check")...)); !strings.Contains(got, "kafka") {
		t.Errorf("--check printed no route to Kafka:\n%s", got)
	}
}

func TestRelayAnswersTheManifestsProbes(t *testing.T) {
	long.Test(t, "it builds the image")
	m, c, url := readManifest(t), newContainer(t), pgtest.Database(t)
	port, err := localproc.FreePort()
	must(t, err)

	// A test stays on loopback, so these two keys are replaced.
	var config map[string]any
	must(t, yaml.Unmarshal([]byte(m.configMap.Data[configKey]), &config))
	config["metrics_listen"] = localproc.Addr(port)
	config["routes"] = []map[string]string{{"topic": "orders", "url": "stdout"}}
	text, err := yaml.Marshal(config)
	must(t, err)
	m.configMap.Data[configKey] = string(text)
	m.mount(c, url)

	relay := c.start(nil, m.relay.Args...)
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for path, want := range map[string]string{
		m.relay.LivenessProbe.HTTPGet.Path:      "ok",
		m.relay.ReadinessProbe.HTTPGet.Path:     "ready",
		m.pod.Annotations["prometheus.io/path"]: "pgoutbox_stats_up",
	} {
		waitUntil(t, relay, want+" at "+path, func() bool {
			response, err := client.Get("http://" + localproc.Addr(port) + path)
			if err != nil {
				return false
			}
			defer func() { _ = response.Body.Close() }()
			body, _ := io.ReadAll(response.Body)
			return response.StatusCode == http.StatusOK && strings.Contains(string(body), want)
		})
	}
	terminate(t, relay)
}

const configKey = "relay.yaml"

// manifest is examples/kubernetes/relay.yaml.
type manifest struct {
	configMap  corev1.ConfigMap
	deployment appsv1.Deployment
	pod        corev1.PodTemplateSpec
	relay      corev1.Container

	// These come from the command in the file's opening comment, which users copy.
	secretName string
	secretKeys []string
}

func readManifest(t *testing.T) *manifest {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(clitest.Root(t), "examples/kubernetes/relay.yaml"))
	must(t, err)
	documents := strings.Split(string(text), "\n---\n")
	if len(documents) != 2 {
		t.Fatalf("the manifest has %d documents, want a ConfigMap and a Deployment", len(documents))
	}
	var m manifest
	decode(t, documents[0], "v1 ConfigMap", &m.configMap, &m.configMap.TypeMeta)
	decode(t, documents[1], "apps/v1 Deployment", &m.deployment, &m.deployment.TypeMeta)
	m.pod = m.deployment.Spec.Template
	m.relay = m.pod.Spec.Containers[0]
	m.secretName = regexp.MustCompile(`create secret generic (\S+)`).FindStringSubmatch(documents[0])[1]
	for _, match := range regexp.MustCompile(`--from-file=(\S+)`).FindAllStringSubmatch(documents[0], -1) {
		m.secretKeys = append(m.secretKeys, match[1])
	}
	return &m
}

// decode refuses an unknown, miscased or repeated field, as the API server does.
func decode(t *testing.T, document, kind string, object any, meta *metav1.TypeMeta) {
	t.Helper()
	asJSON, err := yaml.YAMLToJSONStrict([]byte(document))
	must(t, err)
	faults, err := strictjson.UnmarshalStrict(asJSON, object)
	must(t, err)
	if got := meta.APIVersion + " " + meta.Kind; got != kind || faults != nil {
		t.Fatalf("want a valid %s, got a %s with the faults %v", kind, got, faults)
	}
}

func (m *manifest) portNumber(nameOrNumber string) string {
	for _, port := range m.relay.Ports {
		if port.Name == nameOrNumber {
			return strconv.Itoa(int(port.ContainerPort))
		}
	}
	return nameOrNumber
}

// mount puts the ConfigMap's and the Secret's files where the kubelet would. As root
// it gives them the owner and group that the kubelet would, too.
func (m *manifest) mount(c *container, databaseURL string) {
	c.t.Helper()
	secrets := map[string]string{}
	for _, key := range m.secretKeys {
		secrets[key] = "a secret\n"
	}
	secrets["database-url"] = databaseURL + "\n"

	for _, mount := range m.relay.VolumeMounts {
		var files map[string]string
		var mode *int32
		for _, volume := range m.pod.Spec.Volumes {
			switch {
			case volume.Name != mount.Name:
			case volume.ConfigMap != nil && volume.ConfigMap.Name == m.configMap.Name:
				files, mode = m.configMap.Data, volume.ConfigMap.DefaultMode
			case volume.Secret != nil && volume.Secret.SecretName == m.secretName:
				files, mode = secrets, volume.Secret.DefaultMode
			}
		}
		if files == nil || mount.SubPath != "" {
			c.t.Fatalf("the mount %q is not the whole of the ConfigMap or the Secret", mount.Name)
		}
		if mode == nil {
			mode = new(int32(0o644))
		}
		for key, content := range files {
			name := filepath.Join(c.root, mount.MountPath, key)
			must(c.t, writeFile(name, []byte(content), os.FileMode(*mode)))
			if group := m.pod.Spec.SecurityContext.FSGroup; group != nil && os.Geteuid() == 0 {
				must(c.t, os.Chown(name, 0, int(*group)))
			}
		}
	}
}

func is[T comparable](field *T, want T) bool { return field != nil && *field == want }
