// Package dashboard tests the dashboard in Chromium. It is apart from the other black-box tests so that they need not
// compile the browser's protocol.
package dashboard
