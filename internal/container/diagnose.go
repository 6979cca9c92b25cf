package container

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// CheckKernel says what this kernel lacks. Like the others here, it changes nothing.
func CheckKernel() error { return checkKernel() }

// CheckTools says what is wrong with the programs that are to be beside dea.
func CheckTools(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, staticTool)); err != nil {
		return missingTool(err, staticTool)
	}
	return checkInit(filepath.Join(dir, initTool))
}

// CheckStaticServer fails if dea-static needs this machine's C library, which another stack may lack.
func CheckStaticServer(dir string) error {
	if dynamic, _ := isDynamic(filepath.Join(dir, staticTool)); dynamic { // CheckTools reports one that is missing
		return errors.New("dea-static is dynamically linked, so static sites may run only on the host stack: " + rebuildAdvice)
	}
	return nil
}

// CheckLoops says whether loop devices can be had.
func CheckLoops() error {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return withoutLoops(err)
	}
	return control.Close()
}

func missingTool(err error, name string) error {
	return fmt.Errorf("%w: install %s beside dea, as make install and go install ./cmd/... do", err, name)
}
