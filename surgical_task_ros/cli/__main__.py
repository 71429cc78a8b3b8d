from surgical_task_ros.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
