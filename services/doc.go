// Package services holds no code. The packages under it are tamp's services: planner accepts
// requests, executor compacts stores, and tracker keeps the record of each operation.
package services
