package etcd

import (
	"regexp"

	"github.com/tamp/tamp/pkg/store"
)

// settingMark matches a setting that a message names. It lists them, so that braces in a
// path or a member's name stay as they are.
var settingMark = regexp.MustCompile(`\{(etcd|cacert|cert|key|user|password|quota|min-garbage|(command|dial|health)-timeout|(drop|keep)-revisions)\}`)

// word returns a message with each setting named as the user knows it.
func (c Config) word(message string) string {
	return settingMark.ReplaceAllStringFunc(message, func(mark string) string {
		setting := mark[1 : len(mark)-1]
		if c.SettingName == nil {
			return "`" + setting + "`"
		}
		return c.SettingName(setting)
	})
}

// wordAll words each of the messages in place.
func (c Config) wordAll(messages []string) {
	for i, message := range messages {
		messages[i] = c.word(message)
	}
}

// wordError returns an error with the code of err and its worded message, or nil for nil.
func (c Config) wordError(err error) error {
	if err == nil {
		return nil
	}
	return store.Errorf(store.CodeOf(err), "%s", c.word(err.Error()))
}
