package cli

import "testing"

func TestAGivenEtcdLoginOverridesTheVariables(t *testing.T) {
	for _, c := range []struct{ user, password, envUser, envPassword, wantUser, wantPassword string }{
		{"a:b:c", "", "x", "y", "a", "b:c"},
		{"a:b", "c", "x", "y", "a:b", "c"},
		{"a", "", "x", "y", "a", "y"},
		{"a", "", "x:y", "", "a", ""},
		{"", "b", "x", "y", "x", "b"},
		{"", "", "x:y", "", "x", "y"},
	} {
		variables := map[string]string{"ETCDCTL_USER": c.envUser, "ETCDCTL_PASSWORD": c.envPassword}
		user, password := etcdLogin(c.user, c.password, func(name string) string { return variables[name] })
		if user != c.wantUser || password != c.wantPassword {
			t.Errorf("%+v gave %q and %q", c, user, password)
		}
	}
}
